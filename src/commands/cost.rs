use jiff::civil::Date;
use midwatch_config::{Span, Usd};
use midwatch_queue::{CostGroup, CostRow};
use midwatch_supervisor::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BOLD, Line};

#[derive(clap::Args)]
pub struct Cost {
    /// task, model, day, tag, batch or schedule
    #[arg(long, default_value = "day", value_name = "GROUP")]
    by: CostGroup,
    /// From this day on: a date, or a duration such as 7d
    #[arg(long, value_name = "DAY")]
    since: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Cost {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (store, ui) = (context.store()?, context.ui);
        let since =
            self.since.as_deref().map(first_day).transpose()?.map(|day| day.to_string()).unwrap_or_default();
        let rows = store.costs(self.by, &since)?;
        if ui.wants_json() {
            ui.json(&rows);
        } else if self.csv {
            ui.say(format!("{},calls,unpriced_calls,cost_usd,input_tokens,output_tokens,cache_read_tokens,cache_write_tokens,cache_hit_rate", self.by));
            rows.iter().for_each(|row| ui.say(csv_row(row)));
        } else {
            let total = Usd(store.costs(CostGroup::Day, &since)?.iter().map(|row| row.cost_usd.0).sum());
            let total = vec![Line::new(BOLD, "total"), Line::new(BOLD, total)];
            let heading =
                [&*self.by.as_str().to_uppercase(), "COST", "CALLS", "TOKENS IN", "TOKENS OUT", "CACHE HITS"];
            ui.table(&heading, rows.iter().map(table_row).chain([total]).collect());
        }
        Ok(Exit::Success)
    }
}

fn first_day(text: &str) -> Result<Date> {
    let days_ago =
        || jiff::ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.0).ok().map(|time| time.date());
    let day = text.parse().ok().or_else(days_ago);
    day.ok_or_else(|| Error::Input(format!("`{text}` is not a day; write it like 2027-03-01 or 7d")))
}

fn table_row(row: &CostRow) -> Vec<Line> {
    let unpriced = if row.unpriced_calls > 0 {
        format!(" + {} unpriced calls", row.unpriced_calls)
    } else {
        String::new()
    };
    let cells = [
        row.name.clone(),
        format!("{}{unpriced}", row.cost_usd),
        row.calls.to_string(),
        row.usage.input_tokens.to_string(),
        row.usage.output_tokens.to_string(),
        format!("{:.0}%", 100.0 * row.cache_hit_rate),
    ];
    cells.map(Line::plain).into()
}

fn csv_row(row: &CostRow) -> String {
    // A spreadsheet would run a name that looks like a formula.
    let guard = if row.name.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let CostRow { calls, unpriced_calls, usage, cache_hit_rate, .. } = row;
    format!(
        "\"{guard}{}\",{calls},{unpriced_calls},{:.6},{},{},{},{},{cache_hit_rate:.3}",
        row.name.replace('"', "\"\""),
        row.cost_usd.dollars(),
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens
    )
}
