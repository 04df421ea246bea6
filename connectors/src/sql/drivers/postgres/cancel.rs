//! The protocol's request to cancel a statement. Unlike `pg_cancel_backend`, it reaches only our own statement
//! behind a pooler, which may give our server process to another client at any time.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{TryFutureExt, future::MapOk};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_postgres::{
    CancelToken,
    tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::sql::core::{SqlError, SqlResult};

#[derive(Clone)]
pub(super) struct Canceller {
    pub token: CancelToken,
    pub host: String,
    pub port: u16,
    pub tls: MakeRustlsConnect,
}

impl Canceller {
    pub(super) async fn cancel(mut self) -> SqlResult<()> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await;
        let socket = socket.map_err(|error| SqlError::Transient(error.to_string()))?;
        let tls = MakeTlsConnect::<Lingering<TcpStream>>::make_tls_connect(&mut self.tls, &self.host)
            .map_err(|error| SqlError::Failed(error.to_string()))?;
        Ok(self.token.cancel_query_raw(Lingering(socket), Lingering(tls)).await?)
    }
}

/// Wraps a stream, or a TLS connector, so that it waits for the server to close the connection. The driver would close
/// it as soon as the request is sent, and PgBouncer would then discard the request.
struct Lingering<T>(T);

impl<S: AsyncRead + Unpin> AsyncRead for Lingering<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Lingering<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_read(context, &mut ReadBuf::new(&mut [0]))
    }
}

impl<S: TlsStream + Unpin> TlsStream for Lingering<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S, T: TlsConnect<S>> TlsConnect<S> for Lingering<T> {
    type Stream = Lingering<T::Stream>;
    type Error = T::Error;
    type Future = MapOk<T::Future, fn(T::Stream) -> Self::Stream>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.connect(stream).map_ok(Lingering)
    }
}
