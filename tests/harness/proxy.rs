//! A loopback proxy in front of a test server, which injects faults into its connections.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

#[derive(Clone, Copy)]
pub enum Fault {
    /// Closes a connection once the server has sent this many bytes on it.
    CutAfter(usize),
    /// Stops forwarding once the server has sent this many bytes, but keeps the connection open.
    StallAfter(usize),
    /// Forwards a request that contains these bytes, and closes the connection before the response arrives.
    LoseAnswerTo(&'static [u8]),
    /// Rewrites each request with `request`. If that function returns true, `answer` rewrites the response.
    Amend { request: fn(&mut Vec<u8>) -> bool, answer: fn(&mut Vec<u8>) },
}

pub struct Proxy {
    /// The server's URL, with the proxy's address in place of the server's.
    pub url: String,
    /// How many more times the proxy will inject the fault.
    pub faults_left: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn new(url: &str, fault: Fault, faults: usize) -> Self {
        let server = url[url.find("127.0.0.1:").unwrap()..].split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            url: url.replace(&server, &listener.local_addr().unwrap().to_string()),
            faults_left: Arc::new(faults.into()),
        };
        let faults_left = proxy.faults_left.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, faults_left) = (TcpStream::connect(&server).unwrap(), faults_left.clone());
                std::thread::spawn(move || relay(&client, &server, fault, &faults_left));
            }
        });
        proxy
    }
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, mut passes: impl FnMut(&mut Vec<u8>) -> bool) {
    let mut buffer = [0; 4096];
    _ = to.set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && let mut bytes = buffer[..count].to_vec()
        && passes(&mut bytes)
        && to.write_all(&bytes).is_ok()
    {}
}

fn relay(client: &TcpStream, server: &TcpStream, fault: Fault, faults_left: &AtomicUsize) {
    let injects = || faults_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
    let close = || [client, server].map(|stream| stream.shutdown(Shutdown::Both));
    let (is_targeted, mut sent) = (AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            forward(client, server, |request| {
                let holds = |marker: &[u8]| request.windows(marker.len()).any(|window| window == marker);
                match fault {
                    Fault::LoseAnswerTo(marker) => {
                        _ = is_targeted.fetch_or(holds(marker) && injects(), SeqCst)
                    }
                    Fault::Amend { request: amend, .. } => is_targeted.store(amend(request), SeqCst),
                    _ => {}
                }
                true
            });
            _ = close();
        });
        forward(server, client, |answer| {
            sent += answer.len();
            match fault {
                Fault::CutAfter(bytes) | Fault::StallAfter(bytes) => sent <= bytes || !injects(),
                Fault::LoseAnswerTo(_) => !is_targeted.load(SeqCst),
                Fault::Amend { answer: amend, .. } => {
                    is_targeted.load(SeqCst).then(|| amend(answer));
                    true
                }
            }
        });
        if !matches!(fault, Fault::StallAfter(_)) {
            _ = close();
        }
    });
}
