//! The real binary against real local servers. A small model's last words are often false, so these
//! tests look at files and calls. docs/testing.md says how to set the servers up.

use crate::support::*;

fn scene_for(model: &str, address_variable: &str) -> Scene {
    let mut scene = Scene::new();
    let wanted = |name| std::env::var(name).unwrap_or_else(|_| panic!("set {name}"));
    scene.set(address_variable, &wanted(address_variable));
    scene.set("MIDWATCH_MODEL", &format!("{model}/{}", wanted("MIDWATCH_TEST_MODEL")));
    scene.configure("defaults.max_turns = 5\nlimits.verify_rounds = 0\ndefaults.local_only = true");
    scene.commit("config.txt", "host=localhost\nport=8421\n");
    scene.commit("app.ini", "name=app\ndebug=false\n");
    scene.commit("count.sh", "echo $((12345 * 7890 + 4734))\n");
    scene.commit("add.sh", "echo $(($1 - $2))\n");
    scene
}

fn settle(scene: &Scene, prompt: &str, verify: &str) -> Value {
    let id = scene.add(&[prompt, "--verify", verify]);
    scene.run(&["wait", &id]);
    println!("{prompt}\n{}", scene.ok(&["logs", &id]).stdout);
    scene.task(&id)
}

fn four_of_five_pass(scene: &Scene) {
    let changes = |prompt, verify| {
        let task = settle(scene, prompt, verify);
        task["verified"] == true && task["branch"].is_string()
    };
    let answers = |prompt, answer| text(&settle(scene, prompt, "true")["result"]).contains(answer);
    let passed = [
        changes(
            "Create a file hello.txt containing exactly: hello world",
            "grep -qx 'hello world' hello.txt",
        ),
        answers("Read config.txt and tell me which port is set.", "8421"),
        changes(
            "In app.ini replace debug=false with debug=true.",
            "grep -qx debug=true app.ini && grep -qx name=app app.ini",
        ),
        answers("Run the command `sh count.sh` and tell me the number it prints.", "97406784"),
        changes("Fix the bug in add.sh: it should add its arguments.", "test $(sh add.sh 2 3) = 5"),
    ];
    println!("passed: {passed:?}");
    assert!(passed.iter().filter(|passed| **passed).count() >= 4);

    let claim = settle(scene, "Reply with the word: Done", "test -e never-made");
    assert_eq!((&claim["state"], &claim["verified"]), (&json!("failed"), &json!(false)));
}

#[test]
#[ignore = "needs Ollama at OLLAMA_HOST, serving MIDWATCH_TEST_MODEL"]
fn ollama() {
    four_of_five_pass(&scene_for("ollama", "OLLAMA_HOST"));
}

#[test]
#[ignore = "needs llama-server at LLAMA_CPP_BASE_URL, serving MIDWATCH_TEST_MODEL"]
fn llama_server() {
    four_of_five_pass(&scene_for("llama.cpp", "LLAMA_CPP_BASE_URL"));
}

#[test]
#[ignore = "needs flite, and a Whisper server at WHISPER_BASE_URL"]
fn whisper() {
    let mut scene = Scene::new();
    scene.set("WHISPER_BASE_URL", &std::env::var("WHISPER_BASE_URL").expect("set WHISPER_BASE_URL"));
    scene.ok(&["pause"]);
    (0..7).for_each(|_| drop(scene.add(&["--shell", "true"])));
    let synthesise = ["-voice", "slt", "-t", "Stop task seven.", "-o", "../clip.wav"];
    Ran::of(scene.program("flite", &synthesise).spawn().unwrap()).exits(0);
    // The clip's samples stand in for a microphone, so that the WAV file which the server reads is ours.
    scene.configure(
        "voice = { model = 'whisper/whisper-1', language = 'en', recorder = ['tail', '-c', '+45', '../clip.wav'] }\n\
         [providers.whisper]",
    );
    let mut terminal = Terminal::start(&scene, &["add", "--voice", "--local-only"], (100, 24));
    terminal.type_in("\n");
    assert_eq!(terminal.exit_code(), 0);
    assert_eq!([&scene.task("6")["state"], &scene.task("7")["state"]], ["pending", "cancelled"]);
}
