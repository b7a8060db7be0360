//! End-to-end tests: the real binary, real ClickHouse and the official SDKs, with a mock provider.
//! They form one test binary, so that they link once. `tests/run` installs their dependencies.

// A failed `unwrap` in a test helper fails the test, as intended.
#![allow(clippy::unwrap_used)]

mod accuracy;
mod clients;
mod compression;
mod conversations;
mod corpus;
mod costs;
mod credentials;
mod dashboard;
mod deletion;
mod demo;
mod diff;
mod engine;
mod engine_download;
mod faults;
mod findings;
mod fleet;
mod masking;
mod mock_provider;
mod monitoring;
mod otlp;
mod outcomes;
mod proxy;
mod record;
mod reindex;
mod replay;
mod replay_agents;
mod replay_cassettes;
mod replay_forks;
mod replay_servers;
mod replay_terminal;
mod retention;
mod secrets;
mod settings;
mod support;
mod terminal;
mod tools_mcp;
mod tools_shim;
mod tools_wrapped;
mod upgrade;
mod views;
