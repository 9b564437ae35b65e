//! Speech to text, in the manner of OpenAI's `audio/transcriptions`.

use std::time::Duration;

use reqwest::header::HeaderValue;

use super::Endpoint;
use super::endpoint::fetch_json;
use crate::wire::Dialect;
use crate::{Fault, FaultKind};

/// A local model on a busy processor is slower than speech.
const DEADLINE: Duration = Duration::from_secs(300);

pub struct Transcriber {
    pub(crate) endpoint: Endpoint,
    pub(crate) model: String,
}

impl Transcriber {
    pub fn name(&self) -> String {
        format!("{}/{}", self.endpoint.id, self.model)
    }

    pub fn is_local(&self) -> bool {
        self.endpoint.local
    }

    /// Servers tell the format by `ending`, such as `wav`.
    pub async fn transcribe(
        &self,
        audio: &[u8],
        ending: &'static str,
        language: Option<&str>,
    ) -> Result<String, Fault> {
        let boundary = format!("midwatch-{:032x}", fastrand::u128(..));
        let head = |name| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let fields =
            [("model", Some(&*self.model)), ("response_format", Some("json")), ("language", language)];
        let mut start: String = fields
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{}\r\n\r\n{}\r\n", head(name), value?)))
            .collect();
        start += &format!(
            "{}; filename=\"speech.{ending}\"\r\nContent-Type: application/octet-stream\r\n\r\n",
            head("file")
        );
        let body = [start.as_bytes(), audio, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();

        let send = async {
            let url = self.endpoint.url("audio/transcriptions", &[]);
            let mut request = self.endpoint.request(Dialect::Chat, url, Some(body)).await?;
            let kind = HeaderValue::from_str(&format!("multipart/form-data; boundary={boundary}"));
            request.headers_mut().extend(kind.map(|kind| (reqwest::header::CONTENT_TYPE, kind)));
            let answer = fetch_json(&self.endpoint.route, request, DEADLINE).await?;
            // whisper.cpp reports a file that it cannot read as a success.
            let problem = || Fault::new(FaultKind::BadRequest, format!("gave no transcript: {answer}"));
            answer["text"].as_str().map(str::to_owned).ok_or_else(problem)
        };
        send.await.map_err(|fault| self.endpoint.explain(fault))
    }
}
