//! Short forms for statements, and how our types sit in columns.

use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{CachedStatement, OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Result, Store};

impl Store {
    pub(crate) fn statement(&self, sql: &str) -> Result<CachedStatement<'_>> {
        #[cfg(test)]
        crate::tests::STATEMENTS.with_borrow_mut(|seen| seen.insert(sql.to_owned()));
        Ok(self.connection.prepare_cached(sql)?)
    }

    /// Returns how many rows changed.
    pub(crate) fn exec(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.statement(sql)?.execute(params)?)
    }

    /// The first row, as a tuple.
    pub(crate) fn row<T>(&self, sql: &str, params: impl Params) -> Result<Option<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        Ok(self.statement(sql)?.query_row(params, |row| T::try_from(row)).optional()?)
    }

    /// Every row, as tuples.
    pub(crate) fn rows<T>(&self, sql: &str, params: impl Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        Ok(self
            .statement(sql)?
            .query_map(params, |row| T::try_from(row))?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// The first column of the first row; `None` for no row or null.
    pub(crate) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.row::<(Option<T>,)>(sql, params)?.and_then(|row| row.0))
    }

    pub(crate) fn values<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        Ok(self.rows::<(T,)>(sql, params)?.into_iter().map(|row| row.0).collect())
    }

    pub(crate) fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.statement(sql)?.exists(params)?)
    }
}

pub(crate) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.into_sql(slot)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

/// An enum that is stored as its word.
pub(crate) struct Word<T>(pub T);

impl<T: FromStr<Err = String>> FromSql for Word<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(|error: String| FromSqlError::Other(error.into()))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Time(pub Timestamp);

impl ToSql for Time {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        self.0.as_millisecond().into_sql(slot)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let millis = value.as_i64()?;
        Timestamp::from_millisecond(millis).map(Self).map_err(|_| FromSqlError::OutOfRange(millis))
    }
}

/// A count from outside, clamped so that sums of many stay within a column.
pub(crate) fn count(number: u64) -> i64 {
    number.min(1 << 40) as i64
}

/// Iterates over what `fetch` returns, `size` rows at a time, so that no slow reader holds a snapshot
/// and makes the write-ahead log grow. `fetch` is given the `key` of the last row seen.
pub(crate) fn paged<T>(
    mut last: i64,
    size: usize,
    key: fn(&T) -> i64,
    fetch: impl Fn(i64) -> Result<Vec<T>>,
) -> impl Iterator<Item = Result<T>> {
    let (mut page, mut more) = (Vec::new().into_iter(), true);
    std::iter::from_fn(move || {
        if page.len() == 0 && std::mem::take(&mut more) {
            match fetch(last) {
                Ok(rows) => (more, page) = (rows.len() == size, rows.into_iter()),
                Err(error) => return Some(Err(error)),
            }
        }
        page.next().inspect(|row| last = key(row)).map(Ok)
    })
}
