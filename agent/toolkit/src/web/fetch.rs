//! Fetches a page as Markdown.

use std::rc::Rc;

use async_trait::async_trait;
use htmd::HtmlToMarkdown;
use htmd::options::{NestingDepthLimit, Options};
use midwatch_agent::{Subject, Tool, ToolContext, ToolError, ToolOutput, text, tool_spec};
use midwatch_mcp::Surroundings;
use midwatch_protocol::{ToolSpec, one_line};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Response, Url};
use serde_json::{Value, json};

use super::{LARGEST_BODY, PATIENCE, body_of, failed, refusal};

const MOST_REDIRECTS: usize = 10;
/// The converter recurses, so a deeper page could overflow the stack.
const DEEPEST: usize = 150;

struct Fetch {
    spec: ToolSpec,
    around: Rc<Surroundings>,
}

pub(crate) fn tool(around: Rc<Surroundings>) -> Box<dyn Tool> {
    let description = "Fetch a web page by its URL, as Markdown. Needs the network.";
    Box::new(Fetch {
        spec: tool_spec("web_fetch", description, 1, json!({"url": {"type": "string"}})),
        around,
    })
}

#[async_trait(?Send)]
impl Tool for Fetch {
    has_spec!();

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let written = text(&arguments, "url");
        let mut url =
            Url::parse(written).map_err(|error| ToolError::Failed(format!("That is not a URL: {error}.")))?;
        let is_approved = |url: &Url| context.permits(&self.spec.name, Subject::Text(url.as_str()));
        // The rules have judged the URL as it was written. If a person overruled them, that holds for its site.
        let site = (!context.permits(&self.spec.name, Subject::Text(written))).then(|| url.origin());
        for _ in 0..=MOST_REDIRECTS {
            if !matches!(url.scheme(), "http" | "https") {
                return Err(ToolError::failed("Only http and https can be fetched."));
            }
            if site != Some(url.origin()) && !is_approved(&url) {
                return Err(ToolError::Failed(format!(
                    "It leads to {url}, which the permission rules do not let through unasked."
                )));
            }
            let client = match self.client(&url).await {
                Ok(client) => client,
                Err(why) => return Ok(refusal(why)),
            };
            let request = client.get(url.clone()).header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.5");
            let response = request.timeout(PATIENCE).send().await.map_err(failed)?;
            let onward = response.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match onward.filter(|_| response.status().is_redirection()) {
                Some(onward) => url = onward,
                None => return page(response, context).await,
            }
        }
        Err(ToolError::Failed(format!("It redirects more than {MOST_REDIRECTS} times.")))
    }
}

impl Fetch {
    async fn client(&self, url: &Url) -> Result<reqwest::Client, String> {
        let (around, host) = (&self.around, url.host_str().unwrap_or_default());
        around.check_reach(url)?;
        around.route.client_within(url, |address| around.network.allows_address(host, address)).await
    }
}

async fn page(response: Response, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
    let (status, url) = (response.status(), response.url().to_string());
    let kind = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or("text/plain")
        .to_lowercase();
    if !["text/", "json", "xml", "javascript", "yaml", "toml"].iter().any(|part| kind.contains(part)) {
        return Err(ToolError::Failed(format!(
            "It is not text but {}. Use a shell command.",
            one_line(&kind, 40)
        )));
    }
    let (mut body, is_cut) = body_of(response).await?;
    if kind.contains("html") {
        let converting = tokio::task::spawn_blocking(move || markdown(&body));
        let converted = tokio::time::timeout(PATIENCE, converting).await;
        body = converted
            .map_err(|_| ToolError::failed("The page is too tangled to convert."))?
            .map_err(ToolError::failed)??;
    }
    let cut =
        if is_cut { format!("; only its first {} MiB were read", LARGEST_BODY >> 20) } else { String::new() };
    let text = format!("HTTP {}{cut}\n{}", status.as_u16(), context.as_data(&url, &body));
    Ok(ToolOutput { is_error: !status.is_success(), ..text.into() })
}

fn markdown(html: &str) -> std::io::Result<String> {
    let options = Options { nesting_depth_limit: NestingDepthLimit::Error(DEEPEST), ..Options::default() };
    HtmlToMarkdown::builder()
        .options(options)
        .skip_tags(vec!["script", "style", "svg", "noscript", "template"])
        .build()
        .convert(html)
}

#[cfg(test)]
mod tests {
    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let nested = |depth: usize| super::markdown(&("<span><b>".repeat(depth / 2) + "deep"));
        assert!(nested(super::DEEPEST - 2).unwrap().contains("deep"));
        assert!(nested(40_000).unwrap_err().to_string().contains("nesting"));
    }
}
