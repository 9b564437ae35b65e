//! Which style each role has: the built-in themes, and the user's palettes on top of them.

use midwatch_config::{Env, TuiSettings};
use midwatch_supervisor::{Error, Result};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::text;
use crate::ui;

/// `auto` keeps to the terminal's own colours, so it suits any background without asking which that is.
const BUILT_IN: [&str; 4] = ["auto", "dark", "light", "none"];

macro_rules! roles {
    ($($role:ident: $styles:expr,)+) => {
        #[derive(Debug, Clone, PartialEq)]
        pub struct Theme {
            pub name: String,
            $(pub $role: Style,)+
        }

        const ROLES: &[&str] = &[$(stringify!($role)),+];

        impl Theme {
            fn from_roles(name: &str, style: impl Fn(&str, [&str; 4]) -> Result<Style>) -> Result<Self> {
                Ok(Self { name: name.into(), $($role: style(stringify!($role), $styles)?,)+ })
            }
        }
    };
}

roles! {
    accent: ["blue bold", "111 bold", "25 bold", "bold"],
    muted: ["dim", "245", "243", "dim"],
    border: ["dim", "240", "249", "dim"],
    good: ["green", "114", "28", ""],
    bad: ["red", "210", "160", "bold"],
    warn: ["yellow", "221", "130", "bold"],
    busy: ["cyan", "116", "30", ""],
    code: ["cyan", "180", "94", ""],
    added: ["green", "157 on #17301f", "22 on 194", ""],
    removed: ["red", "217 on #3d1d21", "124 on 224", "dim"],
    selected: ["reversed", "255 on 238 bold", "232 on 253 bold", "reversed"],
}

impl Theme {
    /// The one that the settings name. `NO_COLOR` changes only the default.
    pub fn chosen(settings: &TuiSettings, env: &Env) -> Result<Self> {
        let default = if env.get("NO_COLOR").is_some() { "none" } else { "auto" };
        Self::named(settings.theme.as_deref().unwrap_or(default), settings)
    }

    pub fn named(name: &str, settings: &TuiSettings) -> Result<Self> {
        let palette = settings.palettes.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let own = |key: &str| palette.and_then(|(_, styles)| styles.get(key)).map(String::as_str);
        let built_in = |name: &str| BUILT_IN.iter().position(|known| known.eq_ignore_ascii_case(name));
        let base =
            own("base").unwrap_or(if palette.is_some() && built_in(name).is_none() { "auto" } else { name });
        let column = built_in(base).ok_or_else(|| {
            Error::Input(format!(
                "there is no theme `{base}`; choose from {}",
                Self::names(settings).join(", ")
            ))
        })?;
        let mut keys = palette.into_iter().flat_map(|(_, styles)| styles.keys());
        if let Some(key) = keys.find(|key| *key != "base" && !ROLES.contains(&key.as_str())) {
            let roles = ROLES.join(", ");
            return Err(Error::Input(format!("tui.palettes.{name} has no role `{key}`; there are {roles}")));
        }
        Self::from_roles(name, |role, styles| {
            parse(own(role).unwrap_or(styles[column])).map_err(|word| {
                Error::Input(format!(
                    "tui.palettes.{name}.{role}: `{word}` is no colour; write a name, 0 to 255, or #rrggbb"
                ))
            })
        })
    }

    pub fn names(settings: &TuiSettings) -> Vec<&str> {
        let own = settings.palettes.keys().map(String::as_str).filter(|name| !BUILT_IN.contains(name));
        BUILT_IN.into_iter().chain(own).collect()
    }

    /// What the command line would print, in this theme.
    pub fn lines(&self, line: &ui::Line) -> Vec<Line<'static>> {
        let roles = [
            (ui::BOLD, Style::new().bold()),
            (ui::DIM, self.muted),
            (ui::GOOD, self.good),
            (ui::BAD, self.bad),
            (ui::WARN, self.warn),
            (ui::BUSY, self.busy),
        ];
        let ours = |theirs| roles.iter().find(|(known, _)| known == theirs).map(|(_, style)| *style);
        text::lines(
            line.pieces().iter().map(|(style, text)| Span::styled(text, ours(style).unwrap_or_default())),
        )
    }
}

/// Words such as `bold white on #202020`. The error is the word that is not understood.
fn parse(text: &str) -> Result<Style, String> {
    let (mut style, mut is_behind) = (Style::new(), false);
    for word in text.to_lowercase().split_whitespace() {
        style = match word {
            "bold" => style.bold(),
            "dim" => style.dim(),
            "italic" => style.italic(),
            "underlined" => style.underlined(),
            "reversed" => style.reversed(),
            "on" => style,
            _ => {
                let colour: Color = word.parse().map_err(|_| word)?;
                if is_behind { style.bg(colour) } else { style.fg(colour) }
            }
        };
        is_behind = word == "on";
    }
    Ok(style)
}

#[cfg(test)]
impl Default for Theme {
    fn default() -> Self {
        Self::named("dark", &TuiSettings::default()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_palette_changes_some_roles_of_its_base_and_a_mistake_is_named() {
        let named = |palette: &str| {
            Theme::named("Mine", &toml::from_str(&format!("palettes.mine = {palette}")).unwrap())
        };
        let theme = named("{ base = 'light', accent = 'Bold #010203 on red' }").unwrap();
        assert_eq!(theme.accent, Style::new().bold().fg(Color::Rgb(1, 2, 3)).bg(Color::Red));
        assert_eq!(theme.good, Style::new().fg(Color::Indexed(28)));
        for (palette, problem) in
            [("{ good = 'grn' }", "`grn`"), ("{ god = 'red' }", "`god`"), ("{ base = 'x' }", "`x`")]
        {
            assert!(named(palette).unwrap_err().to_string().contains(problem));
        }
        assert!(BUILT_IN.iter().all(|name| Theme::named(name, &TuiSettings::default()).is_ok()));
    }
}
