//! Every statement passes through here. On PostgreSQL it gets a time limit, and its text is cleared of NULs.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use sqlx::any::{AnyArguments, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, AnyConnection, Either, Error, Execute, Executor, SqlStr};
use sqlx_core::any::AnyValueKind;
use sqlx_core::describe::Describe;

/// A server that has gone without closing its connections would otherwise be waited for without end.
const PATIENCE: Duration = Duration::from_secs(20);
/// SQLite's thread answers nearly every statement within this time.
const LONGEST_POLL: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(crate) struct Db<'c> {
    pub connection: &'c mut AnyConnection,
    pub is_a_server: bool,
    pub polls: bool,
}

impl<'c> Db<'c> {
    fn rows(self, query: Fitted) -> BoxStream<'c, Result<Either<AnyQueryResult, AnyRow>, Error>> {
        let Self { is_a_server, polls, .. } = self;
        let next = move |mut rows: BoxStream<'c, _>| async move {
            let row = in_time(is_a_server, polled(polls, rows.next().map(Option::transpose))).await?;
            Ok(row.map(|row| (row, rows)))
        };
        let rows = async move { Ok(stream::try_unfold(self.connection.fetch_many(query?), next)) };
        rows.try_flatten_stream().boxed()
    }

    fn row(self, query: Fitted) -> BoxFuture<'c, Result<Option<AnyRow>, Error>> {
        async move { in_time(self.is_a_server, polled(self.polls, self.connection.fetch_optional(query?))).await }
            .boxed()
    }
}

/// If `polls` is set, polls for a moment before it lets the thread sleep, as waking takes longer than most statements do.
async fn polled<T>(polls: bool, call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    let until = polls.then(|| Instant::now() + LONGEST_POLL);
    poll_fn(|context| {
        loop {
            match call.as_mut().poll(context) {
                Poll::Pending if until.is_some_and(|until| Instant::now() < until) => std::hint::spin_loop(),
                answer => return answer,
            }
        }
    })
    .await
}

pub(crate) async fn in_time<T>(is_a_server: bool, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    match is_a_server {
        true => tokio::time::timeout(PATIENCE, call).await.unwrap_or(Err(Error::PoolTimedOut)),
        false => call.await,
    }
}

/// Replaces the NULs in a query's text arguments, because PostgreSQL refuses them. Stored JSON escapes a NUL, but an id
/// that someone has typed or forged may hold one.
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
        self.connection.prepare_with(sql, types)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<Describe<Any>, Error>>
    where
        'c: 'e,
    {
        self.connection.describe(sql)
    }
}
