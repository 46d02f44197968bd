//! The way of every statement. SQLite runs on a thread of its own, so writes that need no answer go there together. A
//! server needs a time limit, and text that it can hold.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use sqlx::any::{AnyArguments, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, AnyConnection, AssertSqlSafe, Either, Error, Execute, Executor, SqlStr};
use sqlx_core::any::AnyValueKind;
use sqlx_core::describe::Describe;

use crate::Tx;

/// A server that has gone without closing its connections would otherwise be waited for without end.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_DEFERRED_VALUES: usize = 100;

#[derive(Debug)]
pub(crate) struct Db<'c> {
    pub connection: &'c mut AnyConnection,
    pub is_a_server: bool,
    /// What must run first.
    pub deferred: Deferred,
}

/// Statements, with their values numbered as one list.
#[derive(Debug, Default)]
pub(crate) struct Deferred {
    sql: String,
    values: Vec<AnyValueKind>,
}

impl Deferred {
    fn push(&mut self, sql: &str, values: Vec<AnyValueKind>) {
        let mut pieces = sql.split('$');
        self.sql.extend(pieces.next());
        for piece in pieces {
            let (number, rest) = piece.split_at(piece.find(|c: char| !c.is_ascii_digit()).unwrap_or(piece.len()));
            self.sql += &format!("${}{rest}", self.values.len() + number.parse::<usize>().unwrap_or_default());
        }
        self.sql.push(';');
        self.values.extend(values);
    }
}

impl Tx {
    /// It runs before the next statement or the commit, and its failure is theirs.
    pub(crate) async fn defer<'q>(&mut self, mut write: impl Execute<'q, Any> + 'q) -> crate::Result<()> {
        if self.is_a_server || self.deferred.values.len() > MOST_DEFERRED_VALUES {
            return Ok(self.db().execute(write).await.map(drop)?);
        }
        let values = write.take_arguments().map_err(Error::Encode)?.unwrap_or_default().values.0;
        self.deferred.push(write.sql().as_str(), values);
        Ok(())
    }
}

impl<'c> Db<'c> {
    pub async fn caught_up(self) -> Result<&'c mut AnyConnection, Error> {
        let (Deferred { sql, values }, mut arguments) = (self.deferred, AnyArguments::default());
        if !sql.is_empty() {
            arguments.values.0 = values;
            self.connection.execute((AssertSqlSafe(sql), Some(arguments))).await?;
        }
        Ok(self.connection)
    }

    fn rows(self, query: Fitted) -> BoxStream<'c, Result<Either<AnyQueryResult, AnyRow>, Error>> {
        let is_a_server = self.is_a_server;
        let next = move |mut rows: BoxStream<'c, _>| async move {
            let row = in_time(is_a_server, rows.next().map(Option::transpose)).await?;
            Ok(row.map(|row| (row, rows)))
        };
        let rows = async move { Ok(stream::try_unfold(self.caught_up().await?.fetch_many(query?), next)) };
        rows.try_flatten_stream().boxed()
    }

    fn row(self, query: Fitted) -> BoxFuture<'c, Result<Option<AnyRow>, Error>> {
        async move { in_time(self.is_a_server, self.caught_up().await?.fetch_optional(query?)).await }.boxed()
    }
}

pub(crate) async fn in_time<T>(is_a_server: bool, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    match is_a_server {
        true => tokio::time::timeout(PATIENCE, call).await.unwrap_or(Err(Error::PoolTimedOut)),
        false => call.await,
    }
}

/// PostgreSQL refuses a NUL. Stored JSON escapes it, but an id that someone has typed or forged may hold one.
fn fit<'q>(mut query: impl Execute<'q, Any>, is_a_server: bool) -> Fitted {
    let mut arguments = query.take_arguments().map_err(Error::Encode)?;
    for value in arguments.iter_mut().filter(|_| is_a_server).flat_map(|arguments| &mut arguments.values.0) {
        let text = match &*value {
            AnyValueKind::Text(text) => text.as_str(),
            AnyValueKind::TextSlice(text) => text,
            _ => continue,
        };
        if text.contains('\0') {
            *value = AnyValueKind::Text(text.replace('\0', "\u{fffd}").into());
        }
    }
    Ok((query.sql(), arguments))
}

type Fitted = Result<(SqlStr, Option<AnyArguments>), Error>;

impl<'c> Executor<'c> for Db<'c> {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, Result<Either<AnyQueryResult, AnyRow>, Error>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let query = fit(query, self.is_a_server);
        self.rows(query)
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>, Error>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let query = fit(query, self.is_a_server);
        self.row(query)
    }

    fn prepare_with<'e>(self, sql: SqlStr, types: &'e [AnyTypeInfo]) -> BoxFuture<'e, Result<AnyStatement, Error>>
    where
        'c: 'e,
    {
        async move { self.caught_up().await?.prepare_with(sql, types).await }.boxed()
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<Describe<Any>, Error>>
    where
        'c: 'e,
    {
        async move { self.caught_up().await?.describe(sql).await }.boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_statement_keeps_its_own_values() {
        let (mut deferred, values) = (Deferred::default(), |count| vec![AnyValueKind::BigInt(0); count]);
        deferred.push("UPDATE a SET b = $2 WHERE c = $1", values(2));
        deferred.push("INSERT INTO d VALUES ($1, $10)", values(10));
        assert_eq!(deferred.sql, "UPDATE a SET b = $2 WHERE c = $1;INSERT INTO d VALUES ($3, $12);");
    }
}
