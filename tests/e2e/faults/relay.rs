//! A ClickHouse server with fault injection: a test environment's engine behind an HTTP relay.

use std::sync::{Arc, Mutex};

use blackreel_store::engine::Engine;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

use crate::support::http::block_on;
use crate::support::process::TestCommand;
use crate::support::test_environment::{BLACKREEL, ENGINE_LIBRARY, TestEngineAddress};
use crate::support::{TestEnvironment, TestSidecar, wait_until};

/// The fault to inject into one statement.
#[derive(Clone, Copy, PartialEq)]
pub enum InjectedFault {
    None,
    /// The connection closes, and ClickHouse does not receive the statement.
    RequestDropped,
    /// The statement is forwarded only after [`FaultRelay::clear_faults`].
    RequestDelayed,
    /// ClickHouse executes the statement, and the connection closes without a response.
    ResponseLost,
    /// ClickHouse executes the statement, and the connection stays open without a response.
    ResponseWithheld,
}

/// Selects a fault from the request URL, which contains the table name of an insert.
type FaultRule = Box<dyn FnMut(&str) -> InjectedFault + Send>;
type RelayError = Box<dyn std::error::Error + Send + Sync>;

pub struct FaultRelay {
    url: String,
    /// A socket that is bound but not listening, so that connections are refused and the port stays
    /// reserved.
    reserved_socket: Option<TcpSocket>,
    state: Arc<RelayState>,
    server: Runtime,
    engine: Engine,
}

struct RelayState {
    engine: TestEngineAddress,
    rule: Mutex<FaultRule>,
    fault_count: Mutex<usize>,
    memory_limit: Mutex<Option<QueryMemoryLimit>>,
    faults_cleared: Notify,
}

/// ClickHouse's `max_memory_usage` for requests whose body has at least `min_body_bytes`.
#[derive(Clone, Copy)]
pub struct QueryMemoryLimit {
    pub min_body_bytes: usize,
    pub max_memory_bytes: u64,
}

impl FaultRelay {
    /// Creates a relay that refuses connections until [`FaultRelay::open`] is called.
    pub fn start_closed(env: &TestEnvironment) -> Self {
        let engine = Engine::new(&env.get_data_directory(), Some(ENGINE_LIBRARY.clone()))
            .with_program(BLACKREEL.into());
        block_on(engine.get_client()).unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let state = RelayState {
            engine: env.find_engine().unwrap(),
            rule: Mutex::new(Box::new(|_| InjectedFault::None)),
            fault_count: Mutex::default(),
            memory_limit: Mutex::default(),
            faults_cleared: Notify::new(),
        };
        Self {
            url: format!("http://{}", socket.local_addr().unwrap()),
            reserved_socket: Some(socket),
            state: Arc::new(state),
            server: Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
            engine,
        }
    }

    pub fn start(env: &TestEnvironment) -> Self {
        let mut relay = Self::start_closed(env);
        relay.open();
        relay
    }

    pub fn open(&mut self) {
        let _runtime_guard = self.server.enter();
        let listener = self.reserved_socket.take().unwrap().listen(64).unwrap();
        let state = self.state.clone();
        self.server.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let state = state.clone();
                let service = service_fn(move |request| state.clone().forward_request(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
    }

    pub fn get_url(&self) -> &str {
        &self.url
    }

    /// Configures `command` to use this relay as its ClickHouse server.
    pub fn configure_command(&self, command: TestCommand) -> TestCommand {
        command.env("BLACKREEL_CLICKHOUSE", &self.url)
    }

    #[track_caller]
    pub fn start_sidecar(&self, env: &TestEnvironment) -> TestSidecar {
        TestSidecar::start(self.configure_command(env.build_command(&["serve"])))
    }

    pub fn set_fault_rule(&self, rule: impl FnMut(&str) -> InjectedFault + Send + 'static) {
        *self.state.fault_count.lock().unwrap() = 0;
        *self.state.rule.lock().unwrap() = Box::new(rule);
    }

    /// Injects `fault` into the next insert into `table`. All other statements are forwarded
    /// normally.
    pub fn inject_insert_fault(&self, table: &'static str, fault: InjectedFault) {
        let mut fault = Some(fault);
        self.set_fault_rule(move |url| {
            let is_target = url.contains("INSERT") && url.contains(table);
            fault.take_if(|_| is_target).unwrap_or(InjectedFault::None)
        });
    }

    pub fn limit_memory(&self, limit: QueryMemoryLimit) {
        *self.state.memory_limit.lock().unwrap() = Some(limit);
    }

    pub fn clear_faults(&self) {
        self.set_fault_rule(|_| InjectedFault::None);
        self.state.faults_cleared.notify_waiters();
    }

    /// Waits until the current rule has injected a fault.
    #[track_caller]
    pub fn wait_for_fault(&self) {
        wait_until("the relay to inject a fault", || self.has_fault().then_some(()));
    }

    pub fn has_fault(&self) -> bool {
        *self.state.fault_count.lock().unwrap() > 0
    }

    /// Runs a statement as ClickHouse's administrator.
    #[track_caller]
    pub fn execute_sql(&self, sql: &str) {
        self.try_execute_sql(sql).unwrap();
    }

    /// Returns the first value of the result of `sql`. Unlike `blackreel sql`, this method does not
    /// migrate the database.
    pub fn query_text(&self, sql: &str) -> String {
        block_on(block_on(self.engine.get_client()).unwrap().query_raw(sql).fetch_one()).unwrap()
    }

    pub fn try_execute_sql(&self, sql: &str) -> clickhouse::error::Result<()> {
        let client = block_on(self.engine.get_client()).unwrap().with_database("blackreel");
        block_on(client.query_raw(sql).execute())
    }
}

impl RelayState {
    async fn forward_request(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, RelayError> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let limit = self.memory_limit.lock().unwrap().filter(|it| body.len() >= it.min_body_bytes);
        let settings = limit.map_or_default(|limit| {
            format!("&max_untracked_memory=0&max_memory_usage={}", limit.max_memory_bytes)
        });
        let body = Full::new(body);
        let faults_cleared = self.faults_cleared.notified();
        let fault = self.rule.lock().unwrap()(&head.uri.to_string());
        let count_fault = || *self.fault_count.lock().unwrap() += 1;
        match fault {
            InjectedFault::RequestDropped => {
                count_fault();
                return Err("injected fault: request dropped".into());
            }
            InjectedFault::RequestDelayed => {
                count_fault();
                faults_cleared.await;
            }
            _ => {}
        }

        head.uri =
            format!("http://127.0.0.1:{}{}{settings}", self.engine.port, head.uri).parse()?;
        head.headers.insert("x-blackreel-engine-key", self.engine.key.parse()?);
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (head, body) = client.request(Request::from_parts(head, body)).await?.into_parts();
        let body = Full::new(body.collect().await?.to_bytes());
        match fault {
            InjectedFault::ResponseLost => {
                count_fault();
                Err("injected fault: response lost".into())
            }
            InjectedFault::ResponseWithheld => {
                count_fault();
                std::future::pending().await
            }
            _ => Ok(Response::from_parts(head, body)),
        }
    }
}
