//! Inserts many rows with few statements.

use sqlx::{AssertSqlSafe, query};

use crate::{Result, Tx};

/// Statements come in only these sizes, so that the database need prepare only a few.
const SIZES: [usize; 3] = [64, 8, 1];

pub(crate) enum Column {
    Text(String),
    Number(Option<i64>),
}

impl Column {
    pub fn count(count: usize) -> Self {
        Self::Number(count.try_into().ok())
    }
}

impl Tx {
    /// `into` names the table and its columns. No two rows may have the same key.
    pub(crate) async fn insert_rows<const WIDTH: usize>(
        &mut self,
        into: &'static str,
        on_conflict: &'static str,
        rows: Vec<[Column; WIDTH]>,
    ) -> Result<()> {
        let mut rows = rows.into_iter();
        while let Some(size) = SIZES.into_iter().find(|size| *size <= rows.len()) {
            // SQLite searches a list for each numbered parameter, which is slow when there are hundreds.
            let place = |nth: usize| if self.is_a_server { format!("${nth}") } else { "?".to_owned() };
            let places = |row| (1..=WIDTH).map(|at| place(row * WIDTH + at)).collect::<Vec<_>>().join(", ");
            let values = (0..size).map(places).collect::<Vec<_>>().join("), (");
            let mut insert = query(AssertSqlSafe(format!("INSERT INTO {into} VALUES ({values}) {on_conflict}")));
            for column in rows.by_ref().take(size).flatten() {
                insert = match column {
                    Column::Text(text) => insert.bind(text),
                    Column::Number(number) => insert.bind(number),
                };
            }
            insert.execute(self.db()).await?;
        }
        Ok(())
    }
}
