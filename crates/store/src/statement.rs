//! What every statement needs on a database server: a time limit, and text that it can hold.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use sqlx::any::{AnyArguments, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, AnyConnection, Either, Error, Execute, Executor, SqlStr};
use sqlx_core::any::AnyValueKind;
use sqlx_core::describe::Describe;

/// A server that has gone without closing its connections would otherwise be waited for without end.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(crate) struct Db<'c> {
    pub connection: &'c mut AnyConnection,
    pub is_a_server: bool,
}

pub(crate) async fn in_time<T>(is_a_server: bool, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    match is_a_server {
        true => tokio::time::timeout(PATIENCE, call).await.unwrap_or(Err(Error::PoolTimedOut)),
        false => call.await,
    }
}

/// PostgreSQL refuses a NUL. Stored JSON escapes it, but an id that someone has typed or forged may hold one.
fn without_nuls<'q>(mut query: impl Execute<'q, Any>) -> Result<(SqlStr, Option<AnyArguments>), Error> {
    let mut arguments = query.take_arguments().map_err(Error::Encode)?;
    for value in arguments.iter_mut().flat_map(|arguments| &mut arguments.values.0) {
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

impl<'c> Executor<'c> for Db<'c> {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, Result<Either<AnyQueryResult, AnyRow>, Error>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        if !self.is_a_server {
            return self.connection.fetch_many(query);
        }
        let rows = match without_nuls(query) {
            Ok(query) => self.connection.fetch_many(query),
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let next = |mut rows: BoxStream<'e, _>| async move {
            let row = in_time(true, rows.next().map(Option::transpose)).await?;
            Ok(row.map(|row| (row, rows)))
        };
        stream::try_unfold(rows, next).boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>, Error>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        if !self.is_a_server {
            return self.connection.fetch_optional(query);
        }
        match without_nuls(query) {
            Ok(query) => in_time(true, self.connection.fetch_optional(query)).boxed(),
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }

    fn prepare_with<'e>(self, sql: SqlStr, types: &'e [AnyTypeInfo]) -> BoxFuture<'e, Result<AnyStatement, Error>>
    where
        'c: 'e,
    {
        self.connection.prepare_with(sql, types)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<Describe<Any>, Error>>
    where
        'c: 'e,
    {
        self.connection.describe(sql)
    }
}
