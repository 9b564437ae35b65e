//! What was spent, added up from the ledger.

use midwatch_config::words;
use midwatch_protocol::{Usage, Usd};
use serde::Serialize;

use crate::{Result, Store};

words!(CostGroup { Task = "task", Model = "model", Day = "day", Tag = "tag", Batch = "batch", Schedule = "schedule" | "rule" });

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CostRow {
    pub name: String,
    pub calls: u32,
    /// Calls that `cost_usd` leaves out, because their price is unknown.
    pub unpriced_calls: u32,
    pub cost_usd: Usd,
    pub usage: Usage,
    /// The share of input tokens that came from the provider's cache.
    pub cache_hit_rate: f64,
}

impl Store {
    /// Spending on `since` (a date) and later. A task with two tags counts under both.
    pub fn costs(&self, group: CostGroup, since: &str) -> Result<Vec<CostRow>> {
        let (name, join) = match group {
            CostGroup::Task => ("l.task_id", ""),
            CostGroup::Model => ("l.model", ""),
            CostGroup::Day => ("l.day", ""),
            CostGroup::Tag => ("tag.value", "JOIN tasks t ON t.id = l.task_id JOIN json_each(t.tags) tag"),
            CostGroup::Batch => ("b.id || ' ' || b.name", "JOIN batches b ON b.id = l.batch_id"),
            CostGroup::Schedule => {
                ("r.id || coalesce(' ' || r.name, '')", "JOIN routines r ON r.id = l.routine_id")
            }
        };
        let sql = format!(
            "SELECT CAST({name} AS TEXT), count(*), sum(l.cost IS NULL), coalesce(sum(l.cost), 0), sum(l.input_tokens),
                sum(l.output_tokens), sum(l.cache_read_tokens), sum(l.cache_write_tokens)
             FROM ledger l {join} WHERE NOT l.open AND l.day >= ? GROUP BY {name} ORDER BY {name}"
        );
        let rows: Vec<(_, _, _, _, i64, i64, i64, i64)> = self.rows(&sql, [since])?;
        let row = |(name, calls, unpriced_calls, cost, input, output, read, written)| {
            let [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens] =
                [input, output, read, written].map(i64::unsigned_abs);
            CostRow {
                name,
                calls,
                unpriced_calls,
                cost_usd: Usd(cost),
                usage: Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens },
                cache_hit_rate: cache_read_tokens as f64 / input_tokens.max(1) as f64,
            }
        };
        Ok(rows.into_iter().map(row).collect())
    }

    pub fn spent_on(&self, day: &str) -> Result<Usd> {
        Ok(Usd(self.value("SELECT spent FROM days WHERE day = ?", [day])?.unwrap_or(0)))
    }
}
