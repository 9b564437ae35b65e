//! `midwatch top`: the board in a terminal. Whatever can be slow happens on other threads, so keys never wait.

mod commands;
mod detail;
mod draw;
mod feeds;
mod log;
mod panels;
mod scroll;
mod state;

use std::io::BufWriter;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use midwatch_config::TuiSettings;
use midwatch_supervisor::{Error, Home, Result};
use ratatui::backend::CrosstermBackend;

use self::feeds::{Feeds, News};
use self::state::Top;
use super::keys::Keymap;
use super::terminal::{self, Layout, Terminal};
use super::theme::Theme;

/// A terminal that stops reading makes the other threads wait; nothing piles up.
const BACKLOG: usize = 16;
/// After reading the board it rests this many times as long, however busy the queue is.
const REST: u32 = 8;

pub fn run(home: &Home, settings: &TuiSettings) -> Result<()> {
    let (theme, keys) =
        (Theme::chosen(settings, &home.env)?, Keymap::new("top", commands::BINDINGS, settings)?);
    let (sender, news) = mpsc::sync_channel(BACKLOG);
    let mut top = Top::new(home, Feeds::start(home, &theme, sender.clone())?, theme, keys)?;
    let _taken = Terminal::open(Layout::FullScreen)?;
    let backend = CrosstermBackend::new(BufWriter::with_capacity(64 << 10, std::io::stdout()));
    let mut screen = ratatui::Terminal::new(backend).map_err(Error::io("set the terminal up"))?;
    terminal::listen(move |typed| drop(sender.send(typed.map_or(News::Ended, News::Typed))));

    let (mut is_stale, mut rested) = (true, Instant::now());
    while !top.is_over {
        if is_stale && Instant::now() >= rested {
            let began = Instant::now();
            top.reload();
            (is_stale, rested) = (false, Instant::now() + REST * began.elapsed());
        }
        screen.draw(|frame| draw::board(&mut top, frame)).map_err(Error::io("draw on the terminal"))?;
        let patience =
            if is_stale { rested.saturating_duration_since(Instant::now()) } else { Duration::MAX };
        let first = match news.recv_timeout(patience) {
            Err(RecvTimeoutError::Disconnected) => break,
            first => first.ok(),
        };
        for one in first.into_iter().chain(news.try_iter().take(BACKLOG)) {
            is_stale |= matches!(one, News::Changed);
            top.hear(one);
        }
    }
    Ok(())
}
