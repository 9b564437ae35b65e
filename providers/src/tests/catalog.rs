//! Names, keys, defaults and lists of models.

use serde_json::json;

use super::server::{Answer, Server, dead_address};
use super::support::*;
use crate::{ListSource, Pricing};

fn refusal(world: &World, name: &str) -> String {
    world.catalog().resolve(name).unwrap_err().to_string()
}

#[test]
fn every_vendor_and_listed_model_resolves() {
    let variables = World::new("", &[]).catalog().key_variables();
    let mut env: Vec<_> = variables.iter().map(|name| (name.as_str(), KEY)).collect();
    env.retain(|(name, _)| !name.starts_with("GOOGLE_APP"));
    env.extend([("AZURE_RESOURCE_NAME", "r"), ("ANTHROPIC_FOUNDRY_RESOURCE", "r"), ("T", KEY)]);
    env.push(("OPENAI_COMPATIBLE_BASE_URL", "https://model.invalid"));
    let world = World::new("providers.vertex = { key_env = 'T', project = 'p', region = 'eu' }", &env);
    let providers = world.catalog().providers();
    assert_eq!(providers.len(), 41);
    for provider in &providers {
        assert_eq!(provider.ready, !provider.local, "{provider:?}");
        assert_eq!(provider.default_model.is_none(), provider.local || provider.id == "openai-compatible");
        assert_eq!(world.model(&format!("{}/any", provider.id)).local, provider.local);
    }
    let vertex = providers.iter().find(|provider| provider.id == "vertex").unwrap().base_url.as_deref();
    assert_eq!(
        vertex,
        Some("https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/google")
    );
    for row in include_str!("../../data/models.tsv").lines().filter(|row| !row.starts_with('#')) {
        let cells: Vec<_> = row.split('\t').collect();
        assert!(
            cells.len() == 11 && cells[4..].iter().all(|cell| *cell == "-" || cell.parse::<f64>().is_ok())
        );
        let model = world.model(cells[0]);
        assert_eq!(model.pricing == Pricing::Unknown, cells[4] == "-", "{row}");
        assert!((1000..=32_000).contains(&model.max_output) && !model.local, "{row}");
    }
}

#[test]
fn names_are_completed_and_mistakes_name_the_fix() {
    let world = World::new(
        "providers.broken.dialect = 'chat'",
        &[("ANTHROPIC_API_KEY", KEY), ("AZURE_API_KEY", KEY)],
    );
    assert_eq!(world.model(" Anthropic ").name, "anthropic/claude-opus-5-6");
    assert_eq!(world.model("anthropic/claude-haiku-4-5-20251001").context_window, 200_000);
    let relative = world.model("anthropic/us.claude-sonnet-4.6");
    assert_eq!(
        (relative.context_window, relative.images, relative.pricing),
        (1_000_000, true, Pricing::Unknown)
    );
    for (name, expected) in [
        ("antropic/x", "did you mean `anthropic`?"),
        ("claude-sonnet-5-6", "did you mean `anthropic/claude-sonnet-5-6`?"),
        ("openai", "openai has no key; set OPENAI_API_KEY or run `midwatch login openai`"),
        ("openai-compatible/m", "set OPENAI_COMPATIBLE_BASE_URL"),
        ("azure/m", "set `resource` under [providers.azure]"),
        ("broken/m", "`chat` is not a dialect"),
        ("ollama", "write ollama/MODEL"),
        ("", "unknown provider"),
    ] {
        assert!(refusal(&world, name).contains(expected), "{}", refusal(&world, name));
    }
    assert_eq!(world.catalog().resolve("openai").unwrap_err().needs_key(), Some("openai"));
    let failing = World::new("providers.openai.key_command = 'exit 1'", &[]);
    assert_eq!(failing.catalog().resolve("openai").unwrap_err().needs_key(), Some("openai"));
    let stray = World::new("providers.azure.resource = 'other.invalid/#'", &[("AZURE_API_KEY", KEY)]);
    assert!(refusal(&stray, "azure/m").contains("letters, digits and dashes"));
}

#[test]
fn only_what_can_be_known_to_run_here_is_local_and_free() {
    let compatible = |url| vec![("OPENAI_COMPATIBLE_BASE_URL", url)];
    let with_key = [compatible("http://localhost:1"), vec![("OPENAI_COMPATIBLE_API_KEY", KEY)]].concat();
    let gateway = vec![("ANTHROPIC_BASE_URL", "http://127.0.0.1:1"), ("ANTHROPIC_API_KEY", KEY)];
    let priced = "models.'ollama/m' = { input_price = 1, output_price = 2 }";
    for (settings, env, name, local, free) in [
        ("", compatible("http://[::1]:1"), "openai-compatible/m", true, true),
        ("", compatible("http://localhost:1"), "openai-compatible/m:cloud", false, false),
        ("", compatible("http://localhost.invalid"), "openai-compatible/m", false, false),
        (
            "providers.openai-compatible.local = false",
            compatible("http://[::1]:1"),
            "openai-compatible/m",
            false,
            false,
        ),
        ("", with_key.clone(), "openai-compatible/m", false, false),
        ("providers.openai-compatible.local = true", with_key, "openai-compatible/m", true, true),
        ("", gateway, "anthropic", false, false),
        ("", vec![("OLLAMA_HOST", "0.0.0.0")], "ollama/m", true, true),
        ("", vec![("OLLAMA_HOST", "desk.invalid:1")], "ollama/m", false, true),
        ("", vec![], "ollama/gpt-oss:120b-cloud", false, false),
        (priced, vec![], "ollama/m", true, false),
        ("providers.desk = { dialect = 'ollama', base_url = 'desk.invalid' }", vec![], "desk/m", false, true),
    ] {
        let model = World::new(settings, &env).model(name);
        assert_eq!((model.local, model.pricing == Pricing::Free), (local, free), "{settings} {env:?} {name}");
    }
}

#[tokio::test]
async fn the_default_is_a_key_then_a_running_server_then_advice() {
    let (_held, dead) = dead_address();
    let listed =
        json!({ "models": [{ "name": "nomic-embed" }, { "name": "big:cloud" }, { "name": "coder:7b" }] });
    let ollama = Server::always(Answer::json(listed)).await;
    let world = |ollama: &str, more: &[(&str, &str)]| {
        let servers = ["LMSTUDIO_BASE_URL", "LLAMA_CPP_BASE_URL", "VLLM_BASE_URL"].map(|name| (name, &*dead));
        World::new("", &[&servers[..], &[("OLLAMA_HOST", ollama)], more].concat())
    };
    let default =
        async |ollama, more| world(ollama, more).catalog().default_model().await.map_err(|e| e.to_string());
    assert_eq!(default(&ollama.url, &[("GEMINI_API_KEY", KEY)]).await.unwrap(), "google/gemini-4-hydrogen");
    assert!(ollama.seen().is_empty());
    assert_eq!(default(&ollama.url, &[("HF_TOKEN", KEY)]).await.unwrap(), "ollama/coder:7b");
    assert!(default(&dead, &[("HF_TOKEN", KEY)]).await.unwrap().starts_with("huggingface/"));
    let aws = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", KEY)];
    assert!(default(&dead, &aws).await.unwrap_err().starts_with("no model is set up"));
    let world = world(&ollama.url, &[]);
    assert_eq!(world.catalog().check("ollama").await.unwrap().name, "ollama/coder:7b");
    let live = world.catalog().providers_live().await;
    let servers: Vec<_> = live.iter().filter_map(|one| Some((&*one.id, one.running?, one.ready))).collect();
    assert_eq!(servers[..2], [("ollama", true, true), ("lmstudio", false, false)]);
}

#[tokio::test]
async fn check_asks_only_about_models_that_nobody_lists() {
    let pricing = json!({ "prompt": "0.000002", "completion": "0.00001" });
    let listed = json!({ "data": [{ "id": "coder", "context_length": 64_000, "pricing": pricing }] });
    let server = Server::always(Answer::json(listed)).await;
    let world = World::mock(&server.url, "[models.'mock/mine']");
    world.catalog().check("mock/mine").await.unwrap();
    assert!(server.seen().is_empty());
    let typo = world.catalog().check("mock/codre").await.unwrap_err().to_string();
    assert_eq!(typo, "mock has no model `codre`; did you mean `coder`? `midwatch models mock` lists them");
    let model = world.catalog().check("mock/coder").await.unwrap();
    let rates = model.worst_rates(1).unwrap();
    assert_eq!(
        (model.context_window, rates.input, rates.output, server.seen().len()),
        (64_000, 2.0, 10.0, 1)
    );
    for (status, refused) in [(401, true), (403, false), (404, false), (500, false)] {
        let server = Server::always(Answer::new(status, "")).await;
        let checked = World::mock(&server.url, "").catalog().check("mock/m").await;
        assert_eq!(checked.err().as_ref().map(|error| error.needs_key()), refused.then_some(Some("mock")));
    }
}

#[tokio::test]
async fn lists_are_paged_cached_and_backed_by_the_catalog() {
    let server = Server::new(|seen| {
        Answer::json(match seen.path.as_str() {
            "/v1/models?limit=1000" => json!({ "data": [{ "id": "a" }], "has_more": true, "last_id": "a" }),
            "/v1/models?limit=1000&after_id=a" => json!({ "data": [{ "id": "b" }], "has_more": false, "last_id": "b" }),
            "/g/models?pageSize=1000" => json!({ "models": [{ "name": "models/a" }], "nextPageToken": "n" }),
            "/g/models?pageSize=1000&pageToken=n" => {
                json!({ "models": [{ "name": "models/b" }, { "name": "models/c", "supportedGenerationMethods": [] }] })
            }
            _ => json!({ "models": [{ "name": "again" }], "next_page_token": "for ever" }),
        })
    })
    .await;
    let at = |id: &str, path: &str| {
        format!("providers.{id} = {{ base_url = '{}{path}', key_env = 'K' }}\n", server.url)
    };
    let world =
        World::new(&[at("anthropic", ""), at("google", "/g"), at("cohere", "/v2")].concat(), &[("K", KEY)]);
    for provider in ["anthropic", "google"] {
        for (refresh, source) in
            [(false, ListSource::Live), (false, ListSource::Cache), (true, ListSource::Live)]
        {
            let list = world.catalog().models(provider, refresh).await.unwrap();
            assert_eq!(
                (list.source, list.models.iter().map(|model| &*model.id).collect()),
                (source, vec!["a", "b"])
            );
        }
    }
    for (provider, note) in [("cohere", "does not end"), ("openai", "has no key")] {
        let list = world.catalog().models(provider, false).await.unwrap();
        assert!(
            list.source == ListSource::Catalog
                && list.note.unwrap().contains(note)
                && !list.models.is_empty()
        );
    }
}
