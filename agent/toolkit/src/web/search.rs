//! Searches the web through the service that the user has set up.

use std::rc::Rc;

use async_trait::async_trait;
use midwatch_agent::{Tool, ToolContext, ToolError, ToolOutput, text, tool_spec};
use midwatch_config::SearchSettings;
use midwatch_mcp::Surroundings;
use midwatch_protocol::{ToolSpec, one_line};
use reqwest::Url;
use serde_json::{Value, json};

use super::{PATIENCE, body_of, failed, refusal};

const BRAVE: &str = "https://api.search.brave.com";
const BRAVE_KEY: &str = "BRAVE_API_KEY";
const RESULTS: usize = 10;

struct Search {
    spec: ToolSpec,
    service: Option<SearchSettings>,
    around: Rc<Surroundings>,
}

pub(crate) fn tool(service: Option<SearchSettings>, around: Rc<Surroundings>) -> Box<dyn Tool> {
    let description = "Search the web. Gives titles, URLs and excerpts. Needs the network.";
    Box::new(Search {
        spec: tool_spec("web_search", description, 1, json!({"query": {"type": "string"}})),
        service,
        around,
    })
}

#[async_trait(?Send)]
impl Tool for Search {
    has_spec!();

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let request = match self.request(text(&arguments, "query")) {
            Ok(request) => request,
            Err(why) => return Ok(refusal(why)),
        };
        let response =
            request.header("accept", "application/json").timeout(PATIENCE).send().await.map_err(failed)?;
        let status = response.status();
        let found =
            serde_json::from_str::<Value>(&body_of(response).await?.0).ok().filter(|_| status.is_success());
        let Some(found) = found else {
            return Ok(refusal(format!(
                "the search service answered {status} with no results; check its key, or that SearXNG has the json format on"
            )));
        };
        let results = found["results"].as_array().or(found["web"]["results"].as_array());
        let describe = |result: &Value| {
            let excerpt = result["content"].as_str().unwrap_or(text(result, "description"));
            format!(
                "{}\n{}\n{}",
                one_line(text(result, "title"), 200),
                text(result, "url"),
                one_line(excerpt, 500)
            )
        };
        let results: Vec<_> = results.into_iter().flatten().take(RESULTS).map(describe).collect();
        Ok(if results.is_empty() {
            "Nothing was found.".into()
        } else {
            context.as_data("web search", &results.join("\n\n")).into()
        })
    }
}

impl Search {
    fn request(&self, query: &str) -> Result<reqwest::RequestBuilder, String> {
        let around = &self.around;
        let (base, path, key) = match &self.service {
            // Even a service on this machine passes the query on.
            _ if around.local_only => {
                return Err("this task is local-only, so it cannot search the web".into());
            }
            None => return Err("no search service is set up; add `[web_search]` to the settings".into()),
            Some(SearchSettings::Searxng { url }) => (url.as_str(), "search?format=json", None),
            Some(SearchSettings::Brave { url }) => {
                let key =
                    around.env.get(BRAVE_KEY).ok_or(format!("web search needs {BRAVE_KEY} to be set"))?;
                (url.as_deref().unwrap_or(BRAVE), "res/v1/web/search", Some(key))
            }
        };
        let url = Url::parse(&format!("{}/{path}", base.trim_end_matches('/')));
        let mut url = url.map_err(|error| format!("the setting web_search.url is not a URL: {error}"))?;
        url.query_pairs_mut().append_pair("q", query);
        around.check_reach(&url)?;
        let request = around.route.client(&url).map_err(|fault| fault.to_string())?.get(url);
        Ok(key.into_iter().fold(request, |request, key| request.header("x-subscription-token", key)))
    }
}
