//! A running `midwatch web`, and a plain HTTP client for it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use super::{Scene, Value};

pub struct Web {
    pub link: String,
    /// `127.0.0.1:PORT`.
    pub host: String,
    pub token: String,
    pub child: Child,
}

pub struct Answer {
    pub status: u16,
    pub headers: HashMap<String, String>,
    body: BufReader<Box<dyn Read>>,
}

impl Web {
    pub fn start(scene: &Scene, more: &[&str]) -> Self {
        let mut child = scene.spawn(&[&["web", "--listen", "127.0.0.1:0"], more].concat());
        let link = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().expect("a link").unwrap();
        let token = scene.ok(&["web", "token"]).stdout.trim().into();
        Self { host: link.split('/').nth(2).unwrap().into(), link, token, child }
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream
    }

    /// `line` is like `GET /`. It sends no token unless `headers` has one.
    pub fn ask(&self, line: &str, headers: &[&str], body: &str) -> Answer {
        self.ask_over(self.connect(), line, headers, body)
    }

    pub fn ask_over(
        &self,
        mut wire: impl Read + Write + 'static,
        line: &str,
        headers: &[&str],
        body: &str,
    ) -> Answer {
        let mut head: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        if !head.contains("Host:") {
            head += &format!("Host: {}\r\n", self.host);
        }
        // In HTTP/1.0 a body simply ends with the connection. A refusal may come before all is sent.
        drop(wire.write_all(
            format!("{line} HTTP/1.0\r\n{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        ));
        let mut body = BufReader::new(Box::new(wire) as Box<dyn Read>);
        let head: Vec<_> =
            (&mut body).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let headers = head
            .iter()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.into(), value.into()));
        Answer { status: head[0][9..12].parse().unwrap(), headers: headers.collect(), body }
    }

    pub fn bearer(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    pub fn get(&self, path: &str) -> Answer {
        self.ask(&format!("GET {path}"), &[&self.bearer()], "")
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.ask(&format!("POST {path}"), &[&self.bearer()], &body.to_string())
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

impl Answer {
    #[track_caller]
    pub fn text(mut self, status: u16) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        assert_eq!(self.status, status, "{text}");
        text
    }

    #[track_caller]
    pub fn json(self, status: u16) -> Value {
        serde_json::from_str(&self.text(status)).unwrap()
    }

    /// The id and data of the next server-sent event of this name; `None` at the end of the stream.
    pub fn event(&mut self, name: &str) -> Option<(String, Value)> {
        let mut fields = HashMap::new();
        for line in (&mut self.body).lines().map(Result::unwrap) {
            match line.split_once(':') {
                Some((field, value)) => drop(fields.insert(field.to_owned(), value.trim().to_owned())),
                None if fields.remove("event").as_deref() == Some(name) => {
                    return Some((
                        fields.remove("id").unwrap_or_default(),
                        serde_json::from_str(&fields["data"]).unwrap(),
                    ));
                }
                None => fields.clear(),
            }
        }
        None
    }
}
