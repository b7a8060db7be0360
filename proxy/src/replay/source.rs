//! The storage that a cassette was loaded from.

use futures_util::future::BoxFuture;

use crate::ProxyError;

/// A replay holds its cassette in memory, and checks its source before it serves each request.
pub trait CassetteSource: Send + Sync {
    /// Fails if any exchange of the cassette was deleted, or if the storage cannot be queried.
    fn check_cassette_availability(&self) -> BoxFuture<'_, Result<(), ProxyError>>;
}
