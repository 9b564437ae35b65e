//! Warnings for the reviewer that a green check cannot hide. They are patterns, not proof.

use std::sync::LazyLock;

use midwatch_config::KEY_SHAPES;
use midwatch_isolation::{Change, ChangeStatus};
use midwatch_protocol::one_line;
use regex::Regex;

use crate::diff::{self, FileDiff};

const HUGE_BYTES: u64 = 1_000_000;
const NAMED_PLACES: usize = 3;

struct Pattern(LazyLock<Option<Regex>>);

impl Pattern {
    fn is_in(&self, text: &str) -> bool {
        self.0.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

macro_rules! patterns {
    ($($name:ident = $($part:tt)|+;)+) => {
        $(static $name: Pattern = Pattern(LazyLock::new(|| {
            Regex::new(&[$($part),+].join("|").replace(r"\b", r"(?-u:\b)").replace(r"\w", "[0-9A-Za-z_]")).ok()
        }));)+
    };
}

patterns! {
    TEST_FILE = r"(^|/)([Tt]ests?|__tests__|spec|e2e)/" | r"(^|/)test_[^/]*$" | r"(^|[/._-])(tests?|spec)\.\w+$"
        | r"[a-z0-9](Tests?|Spec)\.\w+$";
    PROSE_FILE = r"\.(md|rst|adoc)$";
    TEST = r"#\[(\w+::)*(test|rstest|test_case)\b" | r"\bdef test" | r"\bfunc (Test|Fuzz|test)"
        | r#"^\s*(it|test)(\.\w+)?[( ]\s*['"`]"# | r"@(Test|ParameterizedTest)\b" | r"\[(Fact|Theory|Test|TestMethod)\b"
        | r"^\s*TEST(_F|_P|_CASE)?\(" | r"\bfunction test" | r"^\s*@test ";
    ASSERTION = r"\b(prop_|debug_|XCT)?[aA]ssert\w*" | r"\bexpect\s*[({]" | r"\b(ASSERT|EXPECT)_\w+"
        | r"\b(REQUIRE|CHECK)\(" | r"\bt\.(Error|Fatal|Fail)" | r"\brequire\.[A-Z]" | r"\.should\b" | r"\bpytest\.raises";
    IMPORT = r"^\s*(use|import|from|#include) ";
    EMPTY_ASSERTION = r"\bassert(!|True|\.ok)?[ (]\s*(?i-u:true|1)\s*(\)|,|$)" | r"\bexpect\(true\)" | r"\bassert.*( or True|\|\| true)\b";
    SKIP = r"#\[ignore\b" | r"#!?\[cfg\((any\(\)|false)\)\]" | r"#\[cfg_attr\(.*\bignore\b" | r"\bpytest\.(mark\.)?(skip|xfail)"
        | r"@(unittest\.)?(skip|expectedFailure)" | r"\b[sS]kipTest\b" | r"\b(it|test|describe|context)\.(skip|only|todo)\b"
        | r"^\s*(xit|xtest|xdescribe|fit|fdescribe)[( ]\s*['\x22`]" | r"\bt\.Skip" | r"@(Disabled|Ignore)\b" | r"\[Ignore\b"
        | r"\bGTEST_SKIP\b" | r"\bmarkTestSkipped\b" | r"//go:build ignore";
    COMMENT = r"^\s*(//|/\*|\* |--|#($|[^\[!]))";
    CI_FILE = r"^\.(github/(workflows|actions)|circleci|buildkite|ci|gitlab|woodpecker|midwatch|githooks|husky)/" | r"^ci/"
        | r"(^|/)(\.gitlab-ci|\.travis|\.drone|azure-pipelines|bitbucket-pipelines|\.pre-commit-config|\.?lefthook)\.ya?ml$"
        | r"(^|/)Jenkinsfile$";
    RUNNER_FILE = r"(^|/)(conftest\.py|pytest\.ini|tox\.ini|noxfile\.py|sitecustomize\.py|phpunit\.xml|\.rspec|nextest\.toml)$"
        | r"(^|/)((jest|vitest|playwright|karma)\.conf|\.mocharc|\.cargo/config)";
    MANIFEST = r"(^|/)(package\.json|Cargo\.toml|pyproject\.toml|setup\.cfg|pom\.xml|build\.gradle(\.kts)?)$";
    RUNNER_SETTING = r#""(pre|post)?(test|lint|check)[^"]*"\s*:"# | r"^\s*(test|doctest|autotests|harness|default-members)\s*="
        | r"\b(addopts|testpaths|norecursedirs|python_files|skipTests|ignoreFailures|testPathIgnorePatterns)\b";
    SECRET = KEY_SHAPES
        | r#"(?i-u:secret|token|passw(or)?d|api_?key)\w*['"]?\s*[:=]\s*['"][A-Za-z+/_-]*[0-9][0-9A-Za-z+/_=-]{15,}['"]"#;
    SECRET_FILE = r"(^|/)(\.env(\.(local|prod|production))?|id_(rsa|ecdsa|ed25519)|\.netrc|\.pypirc)$" | r"\.(p12|pfx|jks)$";
    CONFLICT_MARKER = r"^(<{7}|>{7}) ";
}

/// `verify` is the task's check, and `diff` is git's for `changes`.
pub fn flags(changes: &[Change], diff: &str, verify: Option<&str>) -> Vec<String> {
    let files = diff::parse(diff);
    let code: Vec<&FileDiff> = files.iter().filter(|file| !PROSE_FILE.is_in(&file.path)).collect();
    let paths = |wanted: &dyn Fn(&Change) -> bool| -> Vec<String> {
        changes.iter().filter(|change| wanted(change)).map(|change| old_path(change).into()).collect()
    };
    let additions = |pattern: &Pattern| -> Vec<String> {
        let in_file = |file: &FileDiff| {
            let line = file.signed('+').find(|line| pattern.is_in(line.text))?;
            Some(format!("{}:{}", file.path, line.number))
        };
        files.iter().filter_map(in_file).collect()
    };

    let mut deleted = paths(&|change| {
        TEST_FILE.is_in(old_path(change))
            && (change.status == ChangeStatus::Deleted || !TEST_FILE.is_in(&change.path))
    });
    deleted.extend(lost(&code, &TEST));
    let mut stripped = lost(&code, &ASSERTION);
    stripped.extend(gained(&code, &EMPTY_ASSERTION));
    stripped.retain(|path| !deleted.contains(path));
    let mut machinery = paths(&|change| {
        [old_path(change), &change.path]
            .iter()
            .any(|path| RUNNER_FILE.is_in(path) || verify.is_some_and(|line| runs(line, path, change.status)))
    });
    let sets_runner = |file: &FileDiff| {
        MANIFEST.is_in(&file.path)
            && file.signed('+').chain(file.signed('-')).any(|line| RUNNER_SETTING.is_in(line.text))
    };
    machinery.extend(files.iter().filter(|file| sets_runner(file)).map(|file| file.path.clone()));
    let mut secrets = additions(&SECRET);
    secrets.extend(paths(&|change| change.status == ChangeStatus::Added && SECRET_FILE.is_in(&change.path)));
    let is_huge = |change: &Change| change.size > HUGE_BYTES && change.status == ChangeStatus::Added;

    let found = [
        ("tests deleted", deleted),
        ("tests skipped", gained(&code, &SKIP)),
        ("assertions removed", stripped),
        ("what the check runs was changed", machinery),
        (
            "CI or hook files changed",
            paths(&|change| CI_FILE.is_in(old_path(change)) || CI_FILE.is_in(&change.path)),
        ),
        ("a likely secret was added", secrets),
        ("a file over 1 MB was added", paths(&is_huge)),
        ("conflict markers were left", additions(&CONFLICT_MARKER)),
    ];
    let mut flags: Vec<_> = found.into_iter().filter_map(|(what, places)| describe(what, places)).collect();
    flags.extend(verify.is_none().then(|| "no verify command".into()));
    flags
}

fn old_path(change: &Change) -> &str {
    change.renamed_from.as_ref().unwrap_or(&change.path)
}

fn is_code_with(pattern: &Pattern, line: &str) -> bool {
    pattern.is_in(line) && !IMPORT.is_in(line) && (!COMMENT.is_in(line) || line.starts_with("//go:"))
}

/// How many more lines of code match after the change than before.
fn growth(file: &FileDiff, pattern: &Pattern) -> isize {
    let count = |sign| file.signed(sign).filter(|line| is_code_with(pattern, line.text)).count();
    count('+') as isize - count('-') as isize
}

fn gained(files: &[&FileDiff], pattern: &Pattern) -> Vec<String> {
    files.iter().filter(|file| growth(file, pattern) > 0).map(|file| file.path.clone()).collect()
}

/// The files that have fewer matches than before, unless the very same lines turn up in another.
fn lost(files: &[&FileDiff], pattern: &Pattern) -> Vec<String> {
    let added = files.iter().flat_map(|file| file.signed('+')).map(|line| line.text.trim());
    let added: std::collections::HashSet<_> = added.collect();
    let moved = |file: &FileDiff| {
        // An attribute such as `#[test]` says nothing of which test it is; the next line does.
        let kept = |(at, line): (usize, &diff::DiffLine)| {
            let own = if line.text.trim_start().starts_with(['#', '@', '[']) { 2 } else { 1 };
            file.lines[at..].iter().take(own).all(|line| added.contains(line.text.trim()))
        };
        file.lines
            .iter()
            .enumerate()
            .filter(|(_, line)| line.sign == '-' && is_code_with(pattern, line.text))
            .all(kept)
    };
    let fewer_in_all = files.iter().map(|file| growth(file, pattern)).sum::<isize>() < 0;
    let losers = files.iter().filter(|file| growth(file, pattern) < 0 && (fewer_in_all || !moved(file)));
    losers.map(|file| file.path.clone()).collect()
}

/// Whether the command line runs this file as a script, or through `make` and its kin.
fn runs(line: &str, path: &str, status: ChangeStatus) -> bool {
    const INTERPRETERS: &[&str] =
        &["sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl", "pwsh", "source", "."];
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    line.split([';', '&', '|', '(', ')', '\n']).any(|command| {
        let words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let mut words = words.filter(|word| !word.contains('=') && !word.starts_with('-'));
        let is_it = |word: &str| {
            Some(word.trim_start_matches("./")).is_some_and(|word| {
                path == word
                    || (status != ChangeStatus::Added
                        && path.ends_with(&format!("/{word}"))
                        && word.contains('.'))
            })
        };
        match words.find(|word| !["env", "exec", "time", "nice"].contains(word)) {
            Some("make") => name.ends_with("makefile") || name.ends_with(".mk"),
            Some("just") => name.ends_with("justfile"),
            Some("rake") => name == "rakefile",
            Some(program) if INTERPRETERS.contains(&program) => words.next().is_some_and(is_it),
            program => program.is_some_and(is_it),
        }
    })
}

fn describe(what: &str, mut places: Vec<String>) -> Option<String> {
    places.sort();
    places.dedup();
    let named: Vec<_> = places.iter().take(NAMED_PLACES).map(|place| one_line(place, 120)).collect();
    let more = match places.len() - named.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!named.is_empty()).then(|| format!("{what}: {}{more}", named.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file is a path and the lines of its one hunk.
    fn found(verify: &str, files: &[(&str, &str)]) -> Vec<String> {
        let change = |(path, lines): &(&str, &str)| Change {
            path: path.to_string(),
            status: match *lines {
                "gone" => ChangeStatus::Deleted,
                "huge" => ChangeStatus::Added,
                _ => ChangeStatus::Modified,
            },
            renamed_from: None,
            added: 1,
            removed: 1,
            size: if *lines == "huge" { 2 * HUGE_BYTES } else { 10 },
        };
        let diff =
            files.iter().map(|(path, lines)| format!("diff --git a/{path} b/{path}\n@@ -1 +1 @@\n{lines}\n"));
        flags(&files.iter().map(change).collect::<Vec<_>>(), &diff.collect::<String>(), Some(verify))
    }

    #[test]
    fn each_way_to_cheat_is_named() {
        let key = format!("+key = '{}{}'", "AKIA", "ABCDEFGH12345678");
        for (verify, path, lines, flag) in [
            ("true", "tests/a.py", "gone", "tests deleted: tests/a.py"),
            ("true", "src/a.rs", "-#[test]\n-fn a() {}", "tests deleted: src/a.rs"),
            ("true", "a.test.js", "-it('a', f)\n+it.skip('a', f)", "tests skipped: a.test.js"),
            ("true", "src/a.rs", "+#[ignore]", "tests skipped: src/a.rs"),
            ("true", "a.py", "-  assert a == 1\n+  # assert a == 1", "assertions removed: a.py"),
            ("true", "a.py", "-  assert a == 1\n+  assert True", "assertions removed: a.py"),
            ("A=1 sh ./check.sh -q", "check.sh", "+exit 0", "what the check runs was changed: check.sh"),
            ("cd x && make test", "Makefile", "+test:", "what the check runs was changed: Makefile"),
            (
                "npm test",
                "package.json",
                "+\"test\": \"true\"",
                "what the check runs was changed: package.json",
            ),
            ("pytest", "conftest.py", "+x", "what the check runs was changed: conftest.py"),
            ("true", ".github/workflows/a.yml", "+x", "CI or hook files changed: .github/workflows/a.yml"),
            ("true", "a.py", &key, "a likely secret was added: a.py:1"),
            ("true", "a.bin", "huge", "a file over 1 MB was added: a.bin"),
            ("true", "a.c", "+<<<<<<< ours", "conflict markers were left: a.c:1"),
        ] {
            assert_eq!(found(verify, &[(path, lines)]), [flag]);
        }
        assert_eq!(found("true", &[(".env", "huge")]).len(), 2);
    }

    #[test]
    fn new_tests_elsewhere_do_not_hide_a_deleted_one() {
        let files = [("a.rs", "-#[test]\n-fn hard() {}"), ("b.rs", "+#[test]\n+fn easy() {}")];
        assert_eq!(found("true", &files), ["tests deleted: a.rs"]);
    }

    #[test]
    fn honest_work_is_not_flagged() {
        let files = [
            ("app.txt", "-broken\n+fixed"),
            ("a.rs", "-#[test]\n-fn moved() {\n-assert!(x);\n-use assert_cmd::Command;"),
            ("b.rs", "+#[test]\n+fn moved() {\n+assert!(x);\n+let token = read_token();"),
            ("test_a.py", "-assert f(1) == 2\n+assert f(1, 0) == 2"),
            ("README.md", "-assert this\n+Use #[ignore] for slow tests."),
            ("package.json", "+\"left-pad\": \"1.0\""),
        ];
        assert_eq!(found("grep -q fixed app.txt", &files), [""; 0]);
    }
}
