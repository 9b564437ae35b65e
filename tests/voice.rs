//! Speech, against a server that "hears" the words written in a clip. local_models.rs has a real one.

use crate::support::*;

fn listener() -> (Site, Scene) {
    let site = Site::new(|visit| {
        let body = String::from_utf8_lossy(&visit.body);
        match body.split("SAID:").nth(1).and_then(|rest| rest.split('|').next()).unwrap_or_default() {
            "moved" => (307, "location: /elsewhere".into(), String::new()),
            "refused" => (
                401,
                "content-type: application/json".into(),
                json!({ "error": { "message": KEY } }).to_string(),
            ),
            said => page("application/json", json!({ "text": format!(" {said}\n") })),
        }
    });
    let mut scene = Scene::with(&Model::playing([say("Done.")]));
    scene.set("GROQ_API_KEY", KEY);
    scene.set("GROQ_BASE_URL", &site.url("/v1"));
    scene.ok(&["pause"]);
    (site, scene)
}

fn speak(scene: &Scene, said: &str, options: &[&str]) -> Ran {
    scene.write("../clip", format!("RIFF....WAVE SAID:{said}|"));
    scene.run(&[&["add", "--voice", "../clip"], options].concat())
}

#[test]
fn a_command_acts_a_near_miss_does_not_and_the_rest_is_a_draft() {
    let (site, scene) = listener();
    assert_has(speak(&scene, "Fix the \u{1b}[2Jparser.", &[]).exits(3).stderr, "heard: Fix the parser.");
    assert!(scene.tasks().is_empty());
    assert_eq!(speak(&scene, "Fix the parser.", &["--yes", "--priority", "low"]).exits(0).stdout, "1\n");
    assert_eq!(scene.task("1")["priority"], "low");

    assert_has(
        speak(&scene, "Stop task won.", &["--yes"]).exits(2).stderr,
        "say \"stop task\" and its number",
    );
    assert_eq!((scene.tasks().len(), text(&scene.task("1")["state"])), (1, "pending"));
    assert_has(speak(&scene, "Stop task one.", &[]).exits(0).stderr, "task 1 is stopped");
    scene.wait_for_state("1", "cancelled");
    speak(&scene, "[BLANK_AUDIO]", &["--yes"]).exits(2);

    let visit = &site.visits()[0];
    assert_eq!(
        (&*visit.path, &visit.headers["authorization"]),
        ("/v1/audio/transcriptions", &format!("Bearer {KEY}"))
    );
    assert_has(String::from_utf8_lossy(&visit.body), "name=\"model\"\r\n\r\nwhisper-large-v3-turbo\r\n");
}

#[test]
fn only_audio_is_sent_and_only_where_it_may_go() {
    let (site, mut scene) = listener();
    assert_has(scene.run(&["add", "--voice", "app.txt"]).exits(2).stderr, "not WAV");
    assert_has(scene.run(&["add", "--voice", "/dev/zero"]).exits(2).stderr, "25 MB");
    assert_has(scene.run(&["add", "--voice"]).exits(2).stderr, "needs a terminal");
    assert_has(speak(&scene, "Go", &["--local-only"]).exits(2).stderr, "not local");
    assert!(site.visits().is_empty());

    speak(&scene, "moved", &[]).exits(1);
    let refused = speak(&scene, "refused", &[]).exits(1).stderr;
    assert!(refused.contains("GROQ_API_KEY") && !refused.contains(KEY), "{refused}");
    assert_eq!(site.visits().len(), 2, "the redirect was not followed");

    scene.configure(&format!("voice.model = 'near/w'\n[providers.near]\nbase_url = '{}'", site.url("/v1")));
    speak(&scene, "Go on with it", &["--local-only"]).exits(3);
    assert!(!site.visits()[2].headers.contains_key("authorization"));
    scene.configure("");
    scene.set("GROQ_API_KEY", "");
    assert_has(speak(&scene, "Go", &[]).exits(2).stderr, "voice.model");
}

#[test]
fn in_chat_a_draft_waits_in_the_box() {
    let (_site, scene) = listener();
    scene.write("clip", "RIFF....WAVE SAID:Fix the parsnip|");
    let mut terminal = Terminal::start(&scene, &[], (100, 40));
    terminal.wait_for("╰");
    terminal.type_in("/voice clip\r");
    terminal.wait_for("Fix the parsnip");
    assert!(scene.tasks().is_empty());
    terminal.type_in(" now\r");
    assert_eq!(until("it is sent", || scene.tasks().pop())["title"], "Fix the parsnip now");
}

#[test]
fn the_first_recorder_that_works_records_until_enter() {
    let (site, mut scene) = listener();
    scene.stand_in("parec", "echo 'Connection refused' >&2; exit 1");
    scene.stand_in("arecord", "printf 'SAID:Fix the parsnip|'; exec sleep 900");
    let mut terminal = Terminal::start(&scene, &["add", "--voice"], (100, 24));
    terminal.wait_for("press Enter");
    terminal.type_in("\n");
    terminal.wait_for("heard: Fix the parsnip");
    terminal.type_in("Fix the parser\n");
    assert_eq!(terminal.exit_code(), 0);
    assert_eq!(scene.task("1")["title"], "Fix the parser");
    assert_has(String::from_utf8_lossy(&site.visits()[0].body), "WAVEfmt ");
    scene.wait_until_no_process("sleep 900");

    scene.configure("voice.recorder = ['head', '-c', '32000', '/dev/zero']");
    let mut terminal = Terminal::start(&scene, &["add", "--voice"], (100, 24));
    terminal.type_in("\n");
    terminal.wait_for("the recording is silent");
    assert_eq!((terminal.exit_code(), site.visits().len()), (2, 1));
}

#[test]
fn in_chat_ctrl_c_ends_a_recording_unsent() {
    let (site, scene) = listener();
    scene.configure("voice.recorder = ['sh', '-c', 'echo loud; exec sleep 7775']");
    let mut terminal = Terminal::start(&scene, &[], (80, 24));
    terminal.wait_for("Say what to do");
    terminal.type_in("/voice\r");
    terminal.wait_for("recording;");
    terminal.type_in("\u{3}");
    assert_eq!((terminal.exit_code(), site.visits().len()), (130, 0));
}
