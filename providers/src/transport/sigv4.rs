//! AWS Signature Version 4, from keys in the environment. No profile or metadata service is ever asked.

use jiff::Timestamp;
use midwatch_config::{Env, Secret, digest};
use percent_encoding::utf8_percent_encode;
use ring::hmac;

use super::endpoint::RESERVED;

#[derive(Clone)]
pub(crate) struct AwsKeys {
    id: String,
    secret: Secret,
    session: Option<Secret>,
    region: String,
    service: &'static str,
}

impl AwsKeys {
    pub const VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

    pub fn from_env(env: &Env, region: &str, service: &'static str) -> Option<Self> {
        let [id, secret, session] = Self::VARIABLES.map(|name| env.get(name).map(Secret::new));
        Some(Self { id: id?.expose().into(), secret: secret?, session, region: region.into(), service })
    }

    pub(super) fn secrets(&self) -> Vec<&str> {
        [Some(&self.secret), self.session.as_ref()].into_iter().flatten().map(Secret::expose).collect()
    }

    /// The headers to add.
    pub(super) fn sign(&self, request: &reqwest::Request, now: Timestamp) -> Vec<(&'static str, String)> {
        let url = request.url();
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let mut headers = vec![("host", url.authority().to_owned()), ("x-amz-date", time.clone())];
        headers.extend(self.session.as_ref().map(|token| ("x-amz-security-token", token.expose().into())));
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        // The path is encoded a second time, on top of how it travels.
        let path = url.path().split('/').map(encode).collect::<Vec<_>>().join("/");
        let mut query: Vec<_> =
            url.query_pairs().map(|(name, value)| (encode(&name), encode(&value))).collect();
        query.sort();
        let query = query.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
        let body = digest(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
        let canonical = format!("{}\n{path}\n{query}\n{lines}\n{names}\n{body}", request.method());
        let scope = format!("{}/{}/{}/aws4_request", &time[..8], self.region, self.service);
        let statement = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", digest(canonical));
        let first_key = format!("AWS4{}", self.secret.expose()).into_bytes();
        let signature = scope.split('/').chain([statement.as_str()]).fold(first_key, |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        });
        let signature: String = signature.iter().map(|byte| format!("{byte:02x}")).collect();
        let credential = format!("Credential={}/{scope}, SignedHeaders={names}", self.id);
        headers.remove(0);
        headers.push(("authorization", format!("AWS4-HMAC-SHA256 {credential}, Signature={signature}")));
        headers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected signature was made by botocore 1.45.
    #[test]
    fn the_signature_agrees_with_amazons_own_signer() {
        let env = AwsKeys::VARIABLES.into_iter().zip(["example-id", "example-secret", "session"]).collect();
        let keys = AwsKeys::from_env(&env, "eu-west-1", "bedrock").unwrap();
        let url = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/eu.amazon.nova-pro-v1%3A0/converse-stream?b=2&a=x%20y";
        let mut request = reqwest::Request::new(reqwest::Method::POST, url.parse().unwrap());
        *request.body_mut() = Some(r#"{"messages":[]}"#.into());
        let (_, authorization) = keys.sign(&request, "2027-01-02T03:04:05Z".parse().unwrap()).pop().unwrap();
        assert_eq!(
            authorization,
            "AWS4-HMAC-SHA256 Credential=example-id/20270102/eu-west-1/bedrock/aws4_request, \
             SignedHeaders=host;x-amz-date;x-amz-security-token, \
             Signature=fdea50e9859ea10181430f1d8aba686299b89ce257f99e708a54a016de978c48"
        );
    }
}
