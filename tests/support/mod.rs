mod model;
mod page;
mod scene;
mod site;
mod terminal;

use std::time::{Duration, Instant};

pub use model::*;
pub use page::*;
pub use scene::*;
pub use serde_json::{Value, json};
pub use site::*;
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

/// A model that makes these calls one by one and then ends, and its scene.
pub fn calling<const N: usize>(calls: [(&str, Value); N]) -> (Model, Scene) {
    let calls = calls.into_iter().map(|(tool, arguments)| call(tool, arguments));
    let model = Model::playing(calls.chain([say("Done.")]).collect::<Vec<_>>());
    let scene = Scene::with(&model);
    (model, scene)
}

/// Each result holds its text.
#[track_caller]
pub fn assert_results(model: &Model, wanted: &[&str]) {
    let results = model.results();
    assert_eq!(results.len(), wanted.len(), "{results:#?}");
    results.iter().zip(wanted).for_each(|(result, wanted)| assert_has(result, wanted));
}

/// A path in the `node_modules` folder that holds the packages of tests/node/package.json.
pub fn node_module(path: &str) -> String {
    format!("{}/{path}", std::env::var("MIDWATCH_NODE_MODULES").expect("set MIDWATCH_NODE_MODULES"))
}

/// Measurements run at their full size only when asked to.
pub fn size(small: usize, full: usize) -> usize {
    if std::env::var_os("MIDWATCH_MEASURE").is_some() { full } else { small }
}
