//! Migration policy: the pending migrations, the tolerated errors and the resume point. This module
//! does no I/O.

use super::statements::{LATEST_VERSION, MIGRATIONS, Migration};
use crate::StoreError;
use crate::error::{ACCESS_DENIED, UNFINISHED};
use crate::sql::DayRange;
use crate::write::rollup::RollupTable;

/// How a migration proceeds after an error. It continues after every action except `Abort`.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum FailureAction {
    /// The mutation stays queued because of a large table, a full disk or a corrupt part.
    LeaveMutationQueued,
    Ignore,
    /// Corruption must not prevent a store from opening, because `reindex` could then not repair
    /// the table.
    MarkCorrupt(&'static str),
    Abort,
}

/// The migrations that a database of format `version` lacks, in order. A new database has format 0.
pub(super) fn list_pending_migrations(version: u32) -> Result<&'static [Migration], StoreError> {
    MIGRATIONS
        .get(version as usize..)
        .ok_or(StoreError::UnsupportedFormat { found: version, supported: LATEST_VERSION })
}

/// A new database has no exchange rows to backfill from.
pub(super) fn needs_backfill(migration: &Migration, initial_version: u32) -> bool {
    migration.needs_backfill && initial_version > 0
}

pub(super) fn classify_statement_error(statement: &str, error: &StoreError) -> FailureAction {
    let is_mutation = [" UPDATE ", " MATERIALIZE "].iter().any(|verb| statement.contains(verb));
    let is_unfinished =
        matches!(error, StoreError::Timeout) || error.get_code() == Some(UNFINISHED);
    if is_mutation && is_unfinished {
        FailureAction::LeaveMutationQueued
    } else if statement.starts_with("KILL ") && error.get_code() == Some(ACCESS_DENIED) {
        // The documented grants do not include `system.mutations`.
        FailureAction::Ignore
    } else {
        classify_error(error)
    }
}

pub(super) fn classify_error(error: &StoreError) -> FailureAction {
    let corrupt_table = error.find_corrupt_table().filter(|_| error.is_corruption());
    corrupt_table.map_or(FailureAction::Abort, FailureAction::MarkCorrupt)
}

/// The state key whose value is the last day that the backfill of `table` has finished.
pub(super) fn format_checkpoint_key(version: u32, table: RollupTable) -> String {
    format!("backfill:{version}:{table}")
}

/// The `periods` that end after `last_finished_day`, each with its one-based number.
pub(super) fn list_unfinished_periods(
    periods: &[DayRange],
    last_finished_day: Option<u32>,
) -> Vec<(usize, &DayRange)> {
    (1..).zip(periods).filter(|(_, days)| Some(*days.end()) > last_finished_day).collect()
}

#[cfg(test)]
mod tests {
    use clickhouse::error::Error as ClientError;

    use super::FailureAction::{Abort, Ignore, LeaveMutationQueued, MarkCorrupt};
    use super::*;
    use crate::EXCHANGE_TABLE;

    fn build_server_error(code: u32, message: &str) -> StoreError {
        ClientError::BadResponse(format!("Code: {code}. DB::Exception: {message}")).into()
    }

    fn find_statement(fragment: &str) -> &'static str {
        MIGRATIONS[1].statements.iter().find(|statement| statement.contains(fragment)).unwrap()
    }

    #[test]
    fn each_later_version_is_pending_in_order() {
        for version in 0..=LATEST_VERSION {
            let pending = list_pending_migrations(version).unwrap();
            let versions: Vec<u32> = pending.iter().map(|migration| migration.version).collect();
            assert_eq!(versions, Vec::from_iter(version + 1..=LATEST_VERSION));
        }
    }

    #[test]
    fn a_newer_format_is_rejected() {
        let version = LATEST_VERSION + 1;
        assert!(matches!(
            list_pending_migrations(version),
            Err(StoreError::UnsupportedFormat { found, supported: LATEST_VERSION }) if found == version
        ));
    }

    #[test]
    fn only_an_existing_database_is_backfilled() {
        assert!(MIGRATIONS.iter().all(|migration| !needs_backfill(migration, 0)));
        assert!(needs_backfill(&MIGRATIONS[1], 1));
    }

    #[test]
    fn only_a_mutation_may_remain_unfinished() {
        for error in [StoreError::Timeout, build_server_error(UNFINISHED, "")] {
            let classify = |fragment| classify_statement_error(find_statement(fragment), &error);
            assert_eq!(classify("UPDATE findings"), LeaveMutationQueued);
            assert_eq!(classify("MATERIALIZE INDEX"), LeaveMutationQueued);
            assert_eq!(classify("CREATE OR REPLACE VIEW"), Abort);
        }
    }

    #[test]
    fn only_killing_mutations_may_be_denied() {
        let (kill, update) = (find_statement("KILL MUTATION"), find_statement("UPDATE findings"));
        let denial = build_server_error(ACCESS_DENIED, "");
        assert_eq!(classify_statement_error(kill, &denial), Ignore);
        assert_eq!(classify_statement_error(update, &denial), Abort);
        assert_eq!(classify_statement_error(kill, &StoreError::Timeout), Abort);
    }

    #[test]
    fn corruption_marks_a_table_and_other_errors_abort() {
        for (error, expected) in [
            (build_server_error(246, "in blackreel.bill_rollup"), MarkCorrupt("bill_rollup")),
            (build_server_error(246, "no table name"), MarkCorrupt(EXCHANGE_TABLE)),
            (build_server_error(60, "blackreel.bill_rollup does not exist"), Abort),
            (StoreError::Unreachable("connection refused".to_owned()), Abort),
        ] {
            assert_eq!(classify_error(&error), expected, "{error}");
            assert_eq!(classify_statement_error(find_statement("ALTER TABLE"), &error), expected);
        }
    }

    #[test]
    fn a_backfill_resumes_at_the_first_period_that_ends_after_its_checkpoint() {
        let periods = [0..=0, 10..=19, 20..=29];
        for (checkpoint, expected) in [
            (None, vec![1, 2, 3]),
            (Some(0), vec![2, 3]),
            // New rows can move the period boundaries between two attempts.
            (Some(15), vec![2, 3]),
            (Some(19), vec![3]),
            (Some(29), vec![]),
        ] {
            let expected: Vec<_> =
                expected.iter().map(|&number| (number, &periods[number - 1])).collect();
            assert_eq!(list_unfinished_periods(&periods, checkpoint), expected, "{checkpoint:?}");
        }
    }

    #[test]
    fn a_checkpoint_key_contains_the_version_and_the_table() {
        assert_eq!(format_checkpoint_key(2, RollupTable::Bill), "backfill:2:bill_rollup");
    }
}
