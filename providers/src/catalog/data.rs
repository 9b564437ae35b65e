//! The built-in vendors and models. A look-up splits only the row that it needs.

use crate::model::Facts;
use crate::wire::Host;
use crate::{LongPrompt, Price};

const VENDORS: &str = include_str!("../../data/vendors.tsv");
const MODELS: &str = include_str!("../../data/models.tsv");

fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|row| !row.starts_with('#'))
}

fn cells<const N: usize>(row: &str) -> [&str; N] {
    let mut cells = row.split('\t');
    std::array::from_fn(|_| cells.next().filter(|cell| *cell != "-").unwrap_or_default())
}

/// An empty field is unknown. A provider that only the settings name has a blank one.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Vendor {
    pub id: &'static str,
    pub dialect: &'static str,
    pub host: Host,
    pub base_url: &'static str,
    keys: &'static str,
    pub default_model: &'static str,
    pub quirks: &'static str,
    routes: &'static str,
}

impl Vendor {
    pub fn all() -> impl Iterator<Item = Self> {
        rows(VENDORS).map(Self::parse)
    }

    pub fn find(id: &str) -> Option<Self> {
        rows(VENDORS)
            .find(|row| row.strip_prefix(id).is_some_and(|rest| rest.starts_with('\t')))
            .map(Self::parse)
    }

    fn parse(row: &'static str) -> Self {
        let [id, dialect, host, base_url, keys, default_model, quirks, routes] = cells(row);
        let host = match host {
            "azure" => Host::Azure,
            "foundry" => Host::Foundry,
            "bedrock" => Host::Bedrock,
            "mantle" => Host::Mantle,
            "vertex" => Host::Vertex,
            "ollama" => Host::Ollama,
            "llama.cpp" => Host::LlamaCpp,
            "lmstudio" => Host::LmStudio,
            "vllm" => Host::Vllm,
            _ => Host::Plain,
        };
        Self { id, dialect, host, base_url, keys, default_model, quirks, routes }
    }

    pub fn key_variables(&self) -> Vec<&'static str> {
        self.keys.split_whitespace().collect()
    }

    /// The dialect of `model`, where it is not the vendor's usual one.
    pub fn dialect_of(&self, model: &str) -> Option<&'static str> {
        let mut routes = self.routes.split_whitespace().filter_map(|route| route.split_once('='));
        routes.find(|(pattern, _)| matches(pattern, model)).map(|(_, dialect)| dialect)
    }
}

/// `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((start, more)) => text.strip_prefix(start).is_some_and(|rest| {
            (0..=rest.len()).any(|skip| rest.get(skip..).is_some_and(|rest| matches(more, rest)))
        }),
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub id: &'static str,
    pub facts: Facts,
    pub price: Option<Price>,
}

impl Entry {
    pub fn all_of(provider: &str) -> impl Iterator<Item = Self> {
        rows(MODELS).filter_map(move |row| row.strip_prefix(provider)?.strip_prefix('/')).map(Self::parse)
    }

    /// A dated snapshot counts as its model.
    pub fn find(provider: &str, model: &str) -> Option<Self> {
        let find = |model: &str| {
            let mut rows = rows(MODELS).filter_map(|row| row.strip_prefix(provider)?.strip_prefix('/'));
            rows.find(|row| row.strip_prefix(model).is_some_and(|rest| rest.starts_with('\t')))
                .map(Self::parse)
        };
        find(model).or_else(|| find(undated(model)?))
    }

    /// The limits of a model that another host serves under a name such as `us.anthropic.claude-opus-5-6`.
    pub fn facts_by_family(model: &str) -> Option<Facts> {
        let model = model.replace('.', "-");
        let family = ["anthropic", "openai", "google", "xai"].into_iter().flat_map(Self::all_of);
        let related = family.filter(|entry| model.contains(&entry.id.replace('.', "-")));
        related.max_by_key(|entry| entry.id.len()).map(|entry| entry.facts)
    }

    fn parse(row: &'static str) -> Self {
        let [id, window, output_limit, images, input, output, read, write, above, long_input, long_output] =
            cells(row);
        let dollars = |cell: &str| cell.parse().ok();
        let long = || {
            Some(LongPrompt {
                above: above.parse().ok()?,
                input: dollars(long_input)?,
                output: dollars(long_output)?,
            })
        };
        let price = dollars(input).zip(dollars(output)).map(|(input, output)| Price {
            input,
            output,
            cache_read: dollars(read),
            cache_write: dollars(write),
            long: long(),
        });
        let (window, output) = (window.parse().ok(), output_limit.parse().ok());
        Self { id, facts: Facts { window, output, images: images == "yes", small: false }, price }
    }
}

/// `model` without an ending such as `-20251001` or `-2026-03-05`.
fn undated(model: &str) -> Option<&str> {
    let (name, date) = model.rsplit_once("-20")?;
    (matches!(date.len(), 6 | 8) && date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
        .then_some(name)
}
