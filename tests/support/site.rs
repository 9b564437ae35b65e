//! A web server on loopback that gives whole answers.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

#[derive(Debug, Clone)]
pub struct Visit {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Visit {
    pub fn read(reader: &mut impl BufRead) -> Option<Self> {
        let head: Vec<String> =
            reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = head.first()?.split(' ').nth(1)?.to_owned();
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> =
            headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        Some(Self { path, headers, body })
    }
}

/// A status, one header line, and a body.
pub type Page = (u16, String, String);

pub fn page(kind: &str, body: impl ToString) -> Page {
    (200, format!("content-type: {kind}"), body.to_string())
}

pub struct Site {
    /// `127.0.0.1:PORT`.
    pub host: String,
    visits: Arc<Mutex<Vec<Visit>>>,
}

impl Site {
    pub fn new(mut answer: impl FnMut(&Visit) -> Page + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { host: listener.local_addr().unwrap().to_string(), visits: Arc::default() };
        let visits = site.visits.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(visit) = Visit::read(&mut BufReader::new(&stream)) else { continue };
                let (status, header, body) = answer(&visit);
                visits.lock().unwrap().push(visit);
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{header}\r\nconnection: close\r\ncontent-length: {}",
                    body.len()
                );
                drop(stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()));
            }
        });
        site
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    pub fn visits(&self) -> Vec<Visit> {
        self.visits.lock().unwrap().clone()
    }
}
