//! Checks the minimum supported ClickHouse server version.

use clickhouse::{Client, Compression};

use crate::StoreError;
use crate::error::with_timeout;

const MIN_SERVER_VERSION: [u32; 2] = [26, 3];

/// Fails if the server is older than `MIN_SERVER_VERSION`. The query works on every server version,
/// and before the database exists.
pub(crate) async fn check_server_version(client: &Client) -> Result<(), StoreError> {
    let client = client.clone().with_database("system").with_compression(Compression::None);
    let found: String = with_timeout(client.query("SELECT version()").fetch_one()).await?;
    if found.split('.').map_while(|number| number.parse::<u32>().ok()).lt(MIN_SERVER_VERSION) {
        return Err(StoreError::UnsupportedServerVersion {
            found,
            required: format!("{}.{}", MIN_SERVER_VERSION[0], MIN_SERVER_VERSION[1]),
        });
    }
    Ok(())
}
