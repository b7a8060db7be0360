//! Real ClickHouse servers with password authentication: chDB, configured by `tests/clickhouse`.

use std::fs;
use std::net::{TcpListener, TcpStream};

use super::process::TestProcess;
use super::{TestEnvironment, wait_until};

const CONFIG_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clickhouse");
pub const PASSWORD: &str = "p@ss/w:rd#1";
/// The user name and password, percent-encoded for a URL.
pub const URL_CREDENTIALS: &str = "blackreel:p%40ss%2Fw%3Ard%231";

pub struct ClickHouseServer {
    pub port: u16,
    _process: TestProcess,
}

impl ClickHouseServer {
    pub fn start(env: &TestEnvironment) -> Self {
        let [server] = Self::start_shards(env);
        server
    }

    /// Starts `N` servers as the shards of the cluster `fleet`.
    pub fn start_shards<const N: usize>(env: &TestEnvironment) -> [Self; N] {
        let reserved_sockets =
            [(); N].map(|()| [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
        let ports =
            reserved_sockets.map(|pair| pair.map(|socket| socket.local_addr().unwrap().port()));
        let shards = ports.map(|[_, tcp_port]| {
            format!(
                "<shard><replica><host>127.0.0.1</host><port>{tcp_port}</port>
                <user>blackreel</user><password>{PASSWORD}</password></replica></shard>"
            )
        });
        let config = fs::read_to_string(format!("{CONFIG_DIRECTORY}/config.xml")).unwrap();
        let servers = ports.map(|[port, tcp_port]| {
            let directory = env.resolve_path(&format!("clickhouse-{port}"));
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("config.xml"), config.replace("{shards}", &shards.concat()))
                .unwrap();
            fs::copy(format!("{CONFIG_DIRECTORY}/users.xml"), directory.join("users.xml")).unwrap();
            let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/venv/bin/python");
            let server =
                env.build_program_command(python).args([format!("{CONFIG_DIRECTORY}/server.py")]);
            let server =
                server.env("HTTP_PORT", port.to_string()).env("TCP_PORT", tcp_port.to_string());
            Self { port, _process: server.current_dir(&directory).spawn() }
        });
        for [_, tcp_port] in ports {
            wait_until("ClickHouse to listen", || TcpStream::connect(("127.0.0.1", tcp_port)).ok());
        }
        servers
    }

    pub fn get_url(&self) -> String {
        format!("http://{URL_CREDENTIALS}@127.0.0.1:{}", self.port)
    }
}
