//! Deletes the blobs that no recording references.

use crate::recording_codec::tree::MAX_DEPTH;
use crate::sql::{Sql, build_in_list, sql};
use crate::{Store, StoreError};

/// The list of scopes occurs ten times in a statement, which must fit the default `max_query_size`.
const SCOPES_PER_MUTATION: usize = 400;

impl Store {
    /// Deletes the unreferenced blobs in `scopes`, which is a subquery. No referenced blob changes,
    /// so this is idempotent.
    ///
    /// A mutation can deadlock in ClickHouse if one `IN` subquery occurs at two levels of nesting,
    /// so each statement has `scopes` in one `IN` at most.
    pub(super) async fn purge_unused_blobs(&self, scopes: &'static str) -> Result<(), StoreError> {
        // After a correction, two runs may share a scope.
        let shared_scopes =
            sql!("SELECT DISTINCT scope FROM recordings WHERE scope IN {scopes}", scopes);
        let empty_scopes = sql!(
            "SELECT scope FROM {scopes} WHERE scope NOT IN ({shared_scopes})",
            scopes,
            shared_scopes
        );
        self.delete_where("pieces", &sql!("scope IN ({empty_scopes})", empty_scopes)).await?;
        for scopes in self.select::<u128>(&shared_scopes).await?.chunks(SCOPES_PER_MUTATION) {
            let scopes = build_in_list(scopes.iter().copied());
            let used_blobs = build_used_blobs_query(&scopes);
            let is_unused = sql!(
                "scope IN {scopes} AND (day, scope, address) NOT IN ({used_blobs})",
                scopes,
                used_blobs
            );
            self.delete_where("pieces", &is_unused).await?;
        }
        Ok(())
    }
}

/// Selects the key of each blob that a recording in `scopes` references. This is the SQL equivalent
/// of `decode_roots` and `decode_index` in `recording_codec::tree`.
fn build_used_blobs_query(scopes: &Sql) -> Sql {
    let select_roots = |min_height: u8| {
        sql!(
            "SELECT day, scope, root AS piece FROM recordings
            ARRAY JOIN arrayPushBack(request, response) AS root,
                arrayCumSum(arrayMap(it -> it = 0, arrayPushBack(request, response))) AS separators
            WHERE scope IN {scopes}
                AND least(toInt64(separators), 2 * request_depth - separators) >= {min_height}",
            scopes,
            min_height
        )
    };
    let select_children = |parents: &Sql| {
        sql!(
            "SELECT day, scope, arrayJoin(arrayMap(
                start -> reinterpretAsUInt128(substring(bytes, start, 16)),
                range(2, length(bytes), 16)
            )) AS piece
            FROM pieces WHERE scope IN {scopes} AND (day, scope, address) IN ({parents})",
            scopes,
            parents
        )
    };
    // Each iteration selects the referenced blobs of at least `height`.
    (0..MAX_DEPTH).rev().fold(select_roots(MAX_DEPTH), |parents, height| {
        sql!(
            "{roots} UNION ALL {children}",
            roots = select_roots(height),
            children = select_children(&parents)
        )
    })
}
