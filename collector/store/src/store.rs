//! The handle to a store. Other modules add its operations, each in an `impl Store`.

use std::sync::Arc;

use clickhouse::Client;
use tokio::sync::OnceCell;

use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::tables::DEFAULT_DATABASE;
use crate::{ServerAddress, StoreError, StoreIdentity, migrations, server_version};

/// A cheaply cloneable handle. It connects, and starts the engine, on the first query.
#[derive(Clone)]
pub struct Store(Arc<StoreInner>);

struct StoreInner {
    backend: StoreBackend,
    identity: StoreIdentity,
    cluster: Option<Cluster>,
    migrated: OnceCell<()>,
}

enum StoreBackend {
    Embedded(Engine),
    Server(Client),
}

impl Store {
    pub fn from_engine(engine: Engine) -> Self {
        Self::new(StoreBackend::Embedded(engine), StoreIdentity::Embedded, None)
    }

    pub fn from_server_address(address: &ServerAddress) -> Result<Self, StoreError> {
        Ok(Self::new(
            StoreBackend::Server(address.build_client()?),
            address.to_identity(),
            address.get_cluster_name().map(Cluster::new),
        ))
    }

    fn new(backend: StoreBackend, identity: StoreIdentity, cluster: Option<Cluster>) -> Self {
        Self(Arc::new(StoreInner { backend, identity, cluster, migrated: OnceCell::new() }))
    }

    pub fn get_identity(&self) -> &StoreIdentity {
        &self.0.identity
    }

    pub(crate) fn is_embedded(&self) -> bool {
        matches!(self.0.backend, StoreBackend::Embedded(_))
    }

    /// Starts the engine and migrates the database eagerly, instead of on the first query.
    pub async fn open(&self) -> Result<(), StoreError> {
        self.get_read_client().await.map(drop)
    }

    /// Returns a client that reads all shards.
    pub(crate) async fn get_read_client(&self) -> Result<Client, StoreError> {
        let client = self.get_shard_client().await?;
        match &self.0.cluster {
            Some(cluster) => cluster.create_read_client(client).await,
            None => Ok(client),
        }
    }

    /// A client for the shard that this process writes to.
    pub(crate) async fn get_shard_client(&self) -> Result<Client, StoreError> {
        let client = match &self.0.backend {
            StoreBackend::Embedded(engine) => {
                engine.get_client().await?.with_database(DEFAULT_DATABASE)
            }
            StoreBackend::Server(client) => client.clone(),
        };
        // Validation does not support named tuples, and costs a round trip for each insert.
        let client = client.with_validation(false);
        let migrate = || async {
            if !self.is_embedded() {
                server_version::check_server_version(&client).await?;
            }
            migrations::migrate_to_latest(&client).await
        };
        self.0.migrated.get_or_try_init(migrate).await?;
        Ok(client)
    }
}
