mod model;
mod scene;
mod terminal;

use std::time::{Duration, Instant};

pub use model::*;
pub use scene::*;
pub use serde_json::{Value, json};
pub use terminal::*;

/// Waits for something that must happen. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, wanted: &str) {
    assert!(text.as_ref().contains(wanted), "`{wanted}` is not in:\n{}", text.as_ref());
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
