//! The Language Server Protocol's framing.

use midwatch_isolation::{Reader, Writer};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

const LARGEST_MESSAGE: usize = 32 << 20;
const LONGEST_HEAD: u64 = 4096;

/// Each direction has a task of its own, so that neither side can wait on the other's full pipe.
pub(super) fn attach(mut stdin: Writer, stdout: Reader) -> (mpsc::Sender<Value>, mpsc::Receiver<Value>) {
    let ((sender, mut outgoing), (incoming, receiver)) = (mpsc::channel::<Value>(1024), mpsc::channel(8));
    tokio::spawn(async move {
        while let Some(body) = outgoing.recv().await.map(|message| message.to_string()) {
            drop(stdin.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await);
        }
    });
    tokio::spawn(async move {
        let mut stdout = BufReader::new(stdout);
        while let Some(message) = read(&mut stdout).await
            && incoming.send(message).await.is_ok()
        {}
    });
    (sender, receiver)
}

/// `None` at the end, and for anything that is not a message.
async fn read(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<Value> {
    let (mut head, mut length) = ((&mut *stream).take(LONGEST_HEAD).lines(), None);
    while let Some((name, value)) = head.next_line().await.ok()??.split_once(':') {
        if name.eq_ignore_ascii_case("content-length") {
            length = value.trim().parse().ok().filter(|length| *length <= LARGEST_MESSAGE);
        }
    }
    let mut body = vec![0; length?];
    stream.read_exact(&mut body).await.ok()?;
    serde_json::from_slice(&body).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_follow_each_other_and_a_huge_one_is_refused() {
        let mut stream = &b"content-length: 1\r\nContent-Type: x\r\n\r\n1Content-Length: 2\r\n\r\n22Content-Length: 99999999999\r\n\r\n"[..];
        assert_eq!(
            [read(&mut stream).await, read(&mut stream).await, read(&mut stream).await],
            [Some(1.into()), Some(22.into()), None]
        );
    }
}
