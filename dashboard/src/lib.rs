//! The pages and the JSON API, over the store's typed queries.

mod access_token;
mod api;
mod assets;
mod boxed_queries;
mod completeness_cache;
mod components;
mod error;
mod middleware;
mod pages;
mod replay_service;
mod response;
mod server;
mod state;

pub use access_token::AccessToken;
pub use boxed_queries::BoxedQueries;
pub use completeness_cache::CompletenessCache;
pub use replay_service::{ReplayService, StartReplayError};
pub use server::spawn_http_server;
pub use state::{Dashboard, ProcessStatus};
