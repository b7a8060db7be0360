//! Moves segments into the store, one batch each. A segment is removed only after ClickHouse has
//! acknowledged all of it; until then the pipeline retries, and the spool grows.
//!
//! `run_loop` calls `segments` and `deferred_lookup`, which share the `state`.

mod deferred_lookup;
mod lookup_queue;
mod retry;
mod run_events;
mod run_loop;
mod segments;
mod state;

pub(crate) use self::state::Pipeline;
