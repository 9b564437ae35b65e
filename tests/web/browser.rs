use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

/// The steps are in browser.mjs. `MIDWATCH_SCREENSHOTS` names a folder for pictures of them.
#[test]
#[ignore = "needs Node, playwright-core and Chromium"]
fn a_night_and_a_morning_in_chromium() {
    let mut scene = Scene::new();
    let model = Model::playing([
        shell(&format!("echo '{MARKUP}'")),
        shell(&scene.held("work")),
        shell(&format!("printf '%s\\n' '{MARKUP}' > '<i>.txt'")),
        say(&format!("Wrote {MARKUP}")),
    ]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    scene.configure(&format!(
        "model = 'mock/m'\ndefaults.write = ['{}']\npermissions.ask = ['shell(printf *)']",
        scene.marks()
    ));
    scene.finish(&scene.add(&["--shell", "seq 300000", "--title", "Count"]), 0);
    let web = Web::start(&scene, &[]);
    let script = format!("{}/tests/web/browser.mjs", env!("CARGO_MANIFEST_DIR"));
    let mut node =
        scene.program("node", &[&script, &web.link, MARKUP, &format!("{}/work-go", scene.marks())]);
    node.env("NODE_PATH", node_module(""))
        .envs(std::env::vars().filter(|(name, _)| name == "MIDWATCH_SCREENSHOTS"));
    Ran::of(node.spawn().unwrap()).exits(0);
    assert_eq!(scene.read("<i>.txt"), format!("{MARKUP}\n"));
    assert_eq!(scene.task("2")["review"], "accepted");
}
