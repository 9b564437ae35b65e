use std::io::IsTerminal;

use midwatch_config::{Secret, forget_key, nearest, store_key};
use midwatch_protocol::Op;
use midwatch_supervisor::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
#[command(after_help = "The key is asked for on a terminal, or read from stdin. It is never an argument.")]
pub struct Login {
    provider: String,
    /// Forget the stored key
    #[arg(long)]
    remove: bool,
}

impl Login {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (home, provider, settings) =
            (context.home, self.provider.to_lowercase(), context.settings()?.settings);
        let known = home.catalog(&settings).providers();
        if !known.iter().any(|status| status.id == provider) {
            // What was typed is not repeated: it may be a key in the wrong place.
            let likely = nearest(&provider, known.iter().map(|status| &*status.id));
            let hint = likely.map_or("`midwatch providers` lists them".into(), |likely| {
                format!("did you mean `{likely}`?")
            });
            return Err(Error::Input(format!("that is not a provider; {hint}")));
        }
        if self.remove {
            let had_one = forget_key(&home.paths, &provider)?;
            context.ui.note(&format!(
                "{provider} {}",
                if had_one { "has no stored key now" } else { "had no stored key" }
            ));
            return Ok(Exit::Success);
        }
        let typed = match std::io::stdin().is_terminal() {
            true => rpassword::prompt_password(format!("Key for {provider}: "))
                .map_err(Error::io("read the key"))?,
            false => context.text_argument("-".into())?,
        };
        let key = Secret::new(&typed);
        if key.expose().is_empty()
            || key.expose().len() > 16_000
            || key.expose().contains(char::is_whitespace)
        {
            return Err(Error::input("a key is one word on one line; nothing was stored"));
        }
        store_key(&home.paths, &provider, &key)?;
        let source = home
            .catalog(&settings)
            .providers()
            .into_iter()
            .find(|status| status.id == provider)
            .and_then(|status| status.key_source);
        context.ui.note(&match source.filter(|source| source != "login") {
            Some(source) => format!("the key is stored, but {source} comes first while it is set"),
            None => format!("the key for {provider} is stored"),
        });
        if context.store()?.count_by_state()?.iter().any(|(state, _)| !state.has_ended()) {
            context.client().apply(Op::KeysChanged)?;
        }
        Ok(Exit::Success)
    }
}
