//! Which key does what in a view: its defaults, with the user's bindings on top.

use midwatch_config::TuiSettings;
use midwatch_supervisor::{Error, Result};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

/// An action, its name in the settings, its default keys with spaces between, and what it does.
pub type Binding<A> = (A, &'static str, &'static str, &'static str);

type Chord = (KeyCode, KeyModifiers);

pub struct Keymap<A: 'static> {
    bindings: &'static [Binding<A>],
    /// Each with the text that it was read from. The user's come first, and so win.
    chords: Vec<(Chord, String, A)>,
}

impl<A: Copy + PartialEq> Keymap<A> {
    /// The user's bindings are those of `[tui.keys.VIEW]`.
    pub fn new(view: &str, bindings: &'static [Binding<A>], settings: &TuiSettings) -> Result<Self> {
        let own = settings.keys.get(view).cloned().unwrap_or_default();
        let mut wanted: Vec<(A, &str)> = Vec::new();
        for (name, keys) in &own {
            let (action, ..) = bindings.iter().find(|binding| binding.1 == name).ok_or_else(|| {
                let names = bindings.iter().map(|binding| binding.1).collect::<Vec<_>>().join(", ");
                Error::Input(format!("tui.keys.{view} has no action `{name}`; there are {names}"))
            })?;
            wanted.extend(keys.0.iter().map(|key| (*action, key.as_str())));
        }
        for (action, _, keys, _) in bindings.iter().filter(|binding| !own.contains_key(binding.1)) {
            wanted.extend(keys.split_whitespace().map(|key| (*action, key)));
        }
        let mut chords: Vec<(Chord, String, A)> = Vec::new();
        for (action, key) in wanted {
            let chord = parse(key).ok_or_else(|| {
                Error::Input(format!(
                    "tui.keys.{view}: `{key}` is no key; write it like ctrl+r, alt+enter or f2"
                ))
            })?;
            if chords.iter().all(|(taken, ..)| *taken != chord) {
                chords.push((chord, key.into(), action));
            }
        }
        Ok(Self { bindings, chords })
    }

    pub fn action(&self, key: KeyEvent) -> Option<A> {
        let pressed = (key.kind != KeyEventKind::Release).then(|| plain((key.code, key.modifiers)))?;
        self.chords.iter().find(|(chord, ..)| *chord == pressed).map(|(.., action)| *action)
    }

    fn keys(&self, action: A) -> impl Iterator<Item = &str> {
        self.chords.iter().filter(move |(.., bound)| *bound == action).map(|(_, key, _)| key.as_str())
    }

    /// The first key of an action, for a hint.
    pub fn key(&self, action: A) -> &str {
        self.keys(action).next().unwrap_or("(no key)")
    }

    /// The keys of each action, and what it does.
    pub fn help(&self) -> impl Iterator<Item = (String, &'static str)> {
        self.bindings
            .iter()
            .map(|(action, .., about)| (self.keys(*action).collect::<Vec<_>>().join(", "), *about))
    }
}

/// Terminals differ on whether they report Shift with a character that already shows it.
fn plain((code, modifiers): Chord) -> Chord {
    match code {
        KeyCode::Char(c) if modifiers.contains(KeyModifiers::SHIFT) => {
            (KeyCode::Char(c.to_ascii_uppercase()), modifiers - KeyModifiers::SHIFT)
        }
        KeyCode::BackTab => (KeyCode::Tab, modifiers | KeyModifiers::SHIFT),
        _ => (code, modifiers),
    }
}

fn parse(text: &str) -> Option<Chord> {
    let (mut rest, mut modifiers) = (text.trim(), KeyModifiers::NONE);
    while let Some((name, after)) = rest.split_once(['+', '-']).filter(|(name, _)| !name.is_empty()) {
        modifiers |= match name.to_lowercase().as_str() {
            "ctrl" => KeyModifiers::CONTROL,
            "alt" => KeyModifiers::ALT,
            "shift" => KeyModifiers::SHIFT,
            _ => return None,
        };
        rest = after;
    }
    let code = match (rest.parse::<char>(), rest.to_lowercase().as_str()) {
        (Ok(c), _) if modifiers.contains(KeyModifiers::CONTROL) => KeyCode::Char(c.to_ascii_lowercase()),
        (Ok(c), _) => KeyCode::Char(c),
        (_, "space") => KeyCode::Char(' '),
        (_, "enter") => KeyCode::Enter,
        (_, "esc") => KeyCode::Esc,
        (_, "tab") => KeyCode::Tab,
        (_, "backspace") => KeyCode::Backspace,
        (_, "delete") => KeyCode::Delete,
        (_, "up") => KeyCode::Up,
        (_, "down") => KeyCode::Down,
        (_, "left") => KeyCode::Left,
        (_, "right") => KeyCode::Right,
        (_, "home") => KeyCode::Home,
        (_, "end") => KeyCode::End,
        (_, "pageup") => KeyCode::PageUp,
        (_, "pagedown") => KeyCode::PageDown,
        (_, name) => KeyCode::F(name.strip_prefix('f')?.parse().ok()?),
    };
    Some(plain((code, modifiers)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_keys_replace_an_actions_own_and_win_over_other_defaults() {
        const BINDINGS: &[Binding<u8>] = &[(1, "one", "a +", ""), (2, "two", "G shift+tab", "")];
        let map =
            |keys: &str| Keymap::new("v", BINDINGS, &toml::from_str(&format!("keys.v = {keys}")).unwrap());
        let keys = map("{ two = ['a', 'Ctrl-R'] }").unwrap();
        assert_eq!(keys.action(KeyCode::Char('a').into()), Some(2));
        assert_eq!(keys.action(KeyEvent::new(KeyCode::Char('r'), KeyModifiers::CONTROL)), Some(2));
        assert_eq!((keys.action(KeyCode::Char('G').into()), keys.key(1)), (None, "+"));
        assert_eq!(
            map("{}").unwrap().action(KeyEvent::new(KeyCode::Char('G'), KeyModifiers::SHIFT)),
            Some(2)
        );
        assert_eq!(map("{}").unwrap().action(KeyCode::BackTab.into()), Some(2));
        assert!(map("{ three = 'a' }").is_err() && map("{ one = 'hyper+a' }").is_err());
    }
}
