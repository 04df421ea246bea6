//! Connects to an FTP server, and logs in.

use std::{
    io,
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    sync::Arc,
};

use pipeline_api::{ErrorKind, Network, Result, RunError, Secret};
use rustls::{ClientConfig, RootCertStore};
use suppaftp::{FtpError, Mode, RustlsConnector, RustlsFtpStream, types::FileType};

use super::explain;
use crate::{file_server::address::Address, runtime::CERTIFICATE_ADVICE};

/// On this port, TLS starts with the connection. On any other it starts with `AUTH TLS`.
const IMPLICIT_TLS_PORT: u16 = 990;

fn open_socket(address: &SocketAddr, network: &Network) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(address, network.connect_timeout)?;
    socket.set_read_timeout(Some(network.storage_timeout()))?;
    socket.set_write_timeout(Some(network.storage_timeout()))?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Each login has a configuration of its own, since servers demand that a transfer resume that login's TLS session.
fn tls() -> Result<RustlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(RunError::internal)?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

fn greet(socket: TcpStream, address: &Address, port: u16) -> Result<RustlsFtpStream> {
    if address.root.scheme() == Some("ftp") {
        return RustlsFtpStream::connect_with_stream(socket).map_err(explain);
    }
    let stream = if port == IMPLICIT_TLS_PORT {
        RustlsFtpStream::connect_secure_implicit_with_stream(socket, tls()?, &address.host)
    } else {
        RustlsFtpStream::connect_with_stream(socket).map_err(explain)?.into_secure(tls()?, &address.host)
    };
    stream.map_err(|error| match explain(error) {
        error if error.message.contains("certificate") => {
            RunError::new(error.message).advise(CERTIFICATE_ADVICE)
        }
        error if error.kind == ErrorKind::Permanent => {
            error.advise("the server may have no TLS; SFTP is sftp://, and plain FTP ftp://")
        }
        error => error,
    })
}

pub(super) fn log_in(address: &Address) -> Result<RustlsFtpStream> {
    let (port, network) = (address.port.unwrap_or(21), address.network.clone());
    let unreachable = |error: io::Error| RunError::transient(error.to_string());
    let mut socket = Err(io::Error::other("the host has no address"));
    for candidate in (&*address.host, port).to_socket_addrs().map_err(unreachable)? {
        socket = socket.or_else(|_| open_socket(&candidate, &network));
    }
    let socket = socket.map_err(unreachable)?;
    let peer = socket.peer_addr().map_err(unreachable)?;
    // A transfer goes to the same host whatever the server says, which is often its address behind a firewall.
    let mut stream = greet(socket, address, port)?.passive_stream_builder(move |offered| {
        open_socket(&SocketAddr::new(peer.ip(), offered.port()), &network).map_err(FtpError::ConnectionError)
    });
    let (user, password) = match &address.user {
        Some(user) => (&**user, address.password.as_ref().map_or("", Secret::expose)),
        None => ("anonymous", "anonymous@"),
    };
    stream.login(user, password).map_err(|error| match explain(error) {
        error if error.kind == ErrorKind::Permanent => {
            error.advise("check the user, and the password in the path or in PIPELINE_FTP_PASSWORD; a server that demands TLS is ftps://")
        }
        error => error,
    })?;
    if address.root.scheme() == Some("ftps") && port == IMPLICIT_TLS_PORT {
        for command in ["PBSZ 0", "PROT P"] {
            stream.custom_command(command, &[suppaftp::Status::CommandOk]).map_err(explain)?;
        }
    }
    stream.set_mode(if peer.is_ipv6() { Mode::ExtendedPassive } else { Mode::Passive });
    stream.transfer_type(FileType::Binary).map_err(explain)?;
    Ok(stream)
}
