//! The address and credentials of each host.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::server::{Answer, Server};
use super::support::*;
use crate::FaultKind;
use crate::wire::{Dialect, Host, Target};

#[tokio::test]
async fn each_host_gets_its_own_path_header_and_dialect() {
    use Dialect::*;
    let claude = "/model/us.anthropic.claude-x%3A0/invoke-with-response-stream";
    for (name, base, dialect, path, header) in [
        ("anthropic", "", Anthropic, "/v1/messages", "x-api-key"),
        ("openai", "/v1/", Responses, "/v1/responses", "authorization"),
        (
            "google/a b?",
            "/v1beta",
            Gemini,
            "/v1beta/models/a%20b%3F:streamGenerateContent?alt=sse",
            "x-goog-api-key",
        ),
        ("cohere", "/v2", Cohere, "/v2/chat", "authorization"),
        ("ollama/m", "/v1", Ollama, "/api/chat", "authorization"),
        ("azure/mine", "", Responses, "/openai/v1/responses", "api-key"),
        ("groq", "/v1?version=2", Chat, "/v1/chat/completions?version=2", "authorization"),
        ("foundry", "/anthropic/v1", Anthropic, "/anthropic/v1/messages", "x-api-key"),
        ("opencode/claude-x", "/v1", Anthropic, "/v1/messages", "x-api-key"),
        ("opencode/gpt-x", "/v1", Responses, "/v1/responses", "authorization"),
        ("bedrock/us.anthropic.claude-x:0", "", Anthropic, claude, "authorization"),
        ("bedrock/amazon.nova", "", Converse, "/model/amazon.nova/converse-stream", "authorization"),
        ("bedrock-mantle", "/anthropic/v1", Anthropic, "/anthropic/v1/messages", "authorization"),
        ("bedrock-mantle/openai.gpt-6", "/anthropic/v1", Responses, "/openai/v1/responses", "authorization"),
        (
            "vertex/claude-x@1",
            "/p/google",
            Anthropic,
            "/p/anthropic/models/claude-x@1:streamRawPredict",
            "authorization",
        ),
    ] {
        let provider = name.split('/').next().unwrap();
        let host = if provider == "bedrock" { Host::Bedrock } else { Host::Plain };
        let server = Server::always(Answer::new(200, fixture(&Target { host, ..target(dialect) }))).await;
        let settings =
            format!("providers.{provider} = {{ base_url = '{}{base}', key_env = 'K' }}", server.url);
        let turn = ask(&World::new(&settings, &[("K", KEY)]).model(name)).await.unwrap();
        assert!(turn.calls.len() == 2 && turn.calls.iter().all(|call| !call.id.is_empty()));
        let seen = server.last();
        let carriers: Vec<_> =
            seen.headers.iter().filter(|(_, value)| value.contains(KEY)).map(|(name, _)| name).collect();
        assert_eq!((&*seen.path, carriers), (path, vec![&header.to_owned()]));
        if dialect == Anthropic {
            let in_body = matches!(provider, "bedrock" | "vertex");
            assert_eq!(seen.json().get("anthropic_version").is_some(), in_body);
            assert_eq!(seen.json().get("model").is_none(), in_body);
            assert_eq!(seen.headers.contains_key("anthropic-version"), !in_body);
        }
        assert_eq!(seen.headers.contains_key("x-opencode-session"), provider == "opencode");
    }
}

#[tokio::test]
async fn bedrock_signs_with_keys_from_the_environment() {
    let server = Server::always(Answer::new(200, fixture(&target(Dialect::Converse)))).await;
    let env = [
        ("BEDROCK_BASE_URL", &*server.url),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", KEY),
        ("AWS_REGION", "eu-west-1"),
    ];
    let model = World::new("", &env).model("bedrock/amazon.nova");
    ask(&model).await.unwrap();
    assert_eq!(model.secrets(), [KEY]);
    assert!(server.last().headers["authorization"].contains("/eu-west-1/bedrock/aws4_request"));
    assert!(!format!("{:?}", server.seen()).contains(KEY));
}

/// Calls Vertex twice with `credentials`, and returns the one form that bought a token.
async fn token_form(mut credentials: Value) -> String {
    let server = Server::new(|seen| match seen.path.as_str() {
        "/token" if seen.body.contains("revoked") => Answer::new(400, r#"{"error":"invalid_grant"}"#),
        "/token" => Answer::json(json!({ "access_token": "fresh", "expires_in": 3600 })),
        _ => Answer::of(Dialect::Gemini),
    })
    .await;
    (credentials["token_uri"], credentials["project_id"]) =
        (format!("{}/token", server.url).into(), "mine".into());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, credentials.to_string()).unwrap();
    let base = format!("{}/{{project}}/{{region}}", server.url);
    let env =
        [("VERTEX_BASE_URL", &*base), ("GOOGLE_APPLICATION_CREDENTIALS", file.path().to_str().unwrap())];
    let model = World::new("", &env).model("vertex/g");
    if let Err(fault) = ask(&model).await {
        assert_eq!(fault.kind, FaultKind::BadKey);
        return fault.message;
    }
    ask(&model).await.unwrap();
    assert_eq!((server.seen().len(), &*server.last().headers["authorization"]), (3, "Bearer fresh"));
    assert_eq!(server.last().path, "/mine/global/models/g:streamGenerateContent?alt=sse");
    server.seen().remove(0).body
}

#[tokio::test]
async fn vertex_trades_a_users_refresh_token_once() {
    let user = |token| json!({ "type": "authorized_user", "client_id": "a&b", "client_secret": "s", "refresh_token": token });
    let form = "grant_type=refresh_token&client_id=a%26b&client_secret=s&refresh_token=1%2F2";
    assert_eq!(token_form(user("1/2")).await, form);
    assert!(token_form(user("revoked")).await.contains("invalid_grant; check the key from $GOOGLE_APP"));
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_service_accounts_assertion_verifies() {
    let folder = tempfile::tempdir().unwrap();
    let openssl = |args: &str| {
        let output = Command::new("openssl").args(args.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    openssl("genpkey -algorithm RSA -out key.pem");
    let pem = std::fs::read_to_string(folder.path().join("key.pem")).unwrap();
    let form =
        token_form(json!({ "type": "service_account", "client_email": "me@test", "private_key": pem })).await;
    let (signed, signature) = form.split_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
    let claims = BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&claims).unwrap()["iss"], "me@test");
    std::fs::write(folder.path().join("signed"), signed).unwrap();
    std::fs::write(folder.path().join("signature"), BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap())
        .unwrap();
    openssl("dgst -sha256 -prverify key.pem -signature signature signed");
}
