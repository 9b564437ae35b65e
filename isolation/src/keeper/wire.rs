//! What the owner and the keeper say to each other.
//!
//! The control socket carries the setup and then only descriptors: a fresh channel for each request.
//! Closing a channel cancels its request, and closing the control socket ends the task.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::enforcement::Mechanisms;
use crate::{Command, Exit};

const MAX_FRAME: usize = 16 << 20;
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

#[derive(Serialize, Deserialize)]
pub enum Request {
    Ready,
    /// Comes with both ends of the output pipe.
    Run(Command),
    /// Comes with the process's stdin, stdout and stderr.
    Start {
        command: Command,
        on_terminal: bool,
    },
    EndProcesses,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ready(Mechanisms),
    Exited(Exit),
    Ended,
    CannotSpawn(String),
    CannotConfine(String),
}

pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(message)?;
    Ok([&(checked(body.len())? as u32).to_le_bytes(), &body[..]].concat())
}

pub fn read_frame<T: DeserializeOwned>(mut reader: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut body = vec![0; checked(u32::from_le_bytes(length) as usize)?];
    reader.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

fn checked(length: usize) -> io::Result<usize> {
    if length <= MAX_FRAME { Ok(length) } else { Err(io::Error::other("the message is over 16 MiB")) }
}

pub fn send_descriptors(socket: &UnixStream, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()))?;
    Ok(())
}

/// `None` once the other end has closed.
pub fn receive_descriptors(socket: &UnixStream) -> Option<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty()));
    received.ok().filter(|message| message.bytes > 0)?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights.filter(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC).is_ok()));
        }
    }
    Some(descriptors)
}
