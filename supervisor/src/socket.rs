//! Owner-only local sockets (named pipes on Windows) that carry one JSON value a line.

use std::io;

use interprocess::local_socket::traits::Stream as _;
use interprocess::local_socket::traits::tokio::Stream as _;
use interprocess::local_socket::{GenericFilePath, ListenerOptions, Name, ToFsName};
use midwatch_config::Paths;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub use interprocess::local_socket::Stream as BlockingStream;
pub use interprocess::local_socket::tokio::{Listener, Stream};

pub const SUPERVISOR: &str = "supervisor";
/// Room for the largest batch.
pub const MAX_LINE: u64 = 256 << 20;

fn address(paths: &Paths, name: &str) -> io::Result<Name<'static>> {
    if cfg!(windows) {
        let home = midwatch_config::digest(paths.state.as_os_str().as_encoded_bytes());
        return format!(r"\\.\pipe\midwatch-{}-{name}", &home[..16]).to_fs_name::<GenericFilePath>();
    }
    paths.sockets.join(name).to_fs_name::<GenericFilePath>()
}

/// Only the holder of the matching lock may call this, since it replaces whatever is there.
pub fn listen(paths: &Paths, name: &str) -> io::Result<Listener> {
    remove(paths, name);
    let options = ListenerOptions::new().name(address(paths, name)?).reclaim_name(false);
    #[cfg(windows)]
    let options = {
        use interprocess::os::windows::{
            local_socket::ListenerOptionsExt, security_descriptor::SecurityDescriptor,
        };
        options.security_descriptor(SecurityDescriptor::deserialize(widestring::u16cstr!("D:P(A;;GA;;;OW)"))?)
    };
    options.create_tokio()
}

pub fn remove(paths: &Paths, name: &str) {
    drop(std::fs::remove_file(paths.sockets.join(name)));
}

pub async fn connect(paths: &Paths, name: &str) -> io::Result<Stream> {
    Stream::connect(address(paths, name)?).await
}

pub fn connect_blocking(paths: &Paths, name: &str) -> io::Result<BlockingStream> {
    BlockingStream::connect(address(paths, name)?)
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(value)?).await
}

/// The next whole line; an error at the end of the stream. Not safe to cancel and call again.
pub async fn receive_line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    from.take(MAX_LINE).read_until(b'\n', &mut line).await?;
    if line.ends_with(b"\n") { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Passes each value to `deliver` until the stream ends. A line from a newer version is skipped.
pub async fn receive_all<T: DeserializeOwned>(
    from: impl tokio::io::AsyncRead + Unpin,
    mut deliver: impl FnMut(T),
) {
    let mut from = tokio::io::BufReader::new(from);
    while let Ok(line) = receive_line(&mut from).await {
        serde_json::from_slice(&line).into_iter().for_each(&mut deliver);
    }
}
