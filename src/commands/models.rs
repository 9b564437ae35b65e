use midwatch_providers::{ListSource, ListedModel, ProviderStatus};
use midwatch_supervisor::{Error, Result, block_on};

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{DIM, GOOD, Line};

#[derive(clap::Args)]
pub struct Providers;

impl Providers {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let settings = context.settings()?.settings;
        let mut providers = block_on(context.home.catalog(&settings).providers_live())?;
        if context.ui.wants_json() {
            context.ui.json(&providers);
            return Ok(Exit::Success);
        }
        providers.sort_by_key(|provider| !provider.ready);
        let row = |provider: ProviderStatus| {
            let status = match (provider.ready, provider.key_source) {
                (true, Some(source)) => Line::new(GOOD, format!("ready, key from {source}")),
                (true, None) => Line::new(GOOD, "ready"),
                (false, _) => Line::new(DIM, provider.why_not.unwrap_or_default()),
            };
            vec![Line::plain(provider.id), Line::plain(provider.default_model.unwrap_or_default()), status]
        };
        context.ui.table(&["PROVIDER", "DEFAULT MODEL", "STATUS"], providers.into_iter().map(row).collect());
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
pub struct Models {
    /// [default: every provider that is ready]
    provider: Option<String>,
    /// Ask the provider even if a recent list is cached
    #[arg(long)]
    refresh: bool,
}

impl Models {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (settings, ui) = (context.settings()?.settings, context.ui);
        let catalog = context.home.catalog(&settings);
        let lists = block_on(async {
            let providers = match self.provider {
                Some(provider) => vec![provider],
                None => catalog
                    .providers_live()
                    .await
                    .into_iter()
                    .filter(|status| status.ready)
                    .map(|status| status.id)
                    .collect(),
            };
            let mut lists = Vec::new();
            for provider in providers {
                lists.push(catalog.models(&provider, self.refresh).await.map_err(Error::input)?);
            }
            Ok::<_, Error>(lists)
        })??;
        for list in lists.iter().filter(|list| list.source == ListSource::Catalog || list.note.is_some()) {
            let source =
                if list.source == ListSource::Catalog { "the built-in list" } else { "an older list" };
            ui.note(&format!(
                "{}: showing {source}; {}",
                list.provider,
                list.note.as_deref().unwrap_or("it was not asked")
            ));
        }
        if ui.wants_json() {
            ui.json(&lists);
        } else if lists.is_empty() {
            ui.note("no provider is ready; name one, or see `midwatch providers`");
        } else {
            let rows =
                lists.iter().flat_map(|list| list.models.iter().map(|model| row(&list.provider, model)));
            ui.table(&["MODEL", "CONTEXT", "$/M IN", "$/M OUT"], rows.collect());
        }
        Ok(Exit::Success)
    }
}

fn row(provider: &str, model: &ListedModel) -> Vec<Line> {
    let cells = [
        Some(format!("{provider}/{}", model.id)),
        model.context_window.map(|tokens| tokens.to_string()),
        model.price.as_ref().map(|price| price.input.to_string()),
        model.price.as_ref().map(|price| price.output.to_string()),
    ];
    cells.into_iter().map(|cell| Line::plain(cell.unwrap_or_default())).collect()
}
