//! A web service on loopback, which answers as a test tells it to and keeps what it was asked.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    time::Instant,
};

use super::Json;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path with the options, as it was sent.
    pub target: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// How many requests have come before.
    pub index: usize,
    pub arrival: Instant,
}

impl Request {
    fn read(connection: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(connection);
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ').map(String::from);
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        let headers: BTreeMap<String, String> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let body = String::from_utf8(body).unwrap();
        Some(Self {
            method: words.next()?,
            target: words.next()?,
            headers,
            body,
            index: 0,
            arrival: Instant::now(),
        })
    }

    /// Not decoded.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.target
            .split_once('?')?
            .1
            .split('&')
            .find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.option(name)?.parse().ok()
    }

    pub fn json(&self) -> Json {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: String,
}

impl Reply {
    pub fn json(body: Json) -> Self {
        Self { body: body.to_string(), ..Self::status(200) }
    }

    pub fn status(status: u16) -> Self {
        Self { status, headers: BTreeMap::new(), body: String::new() }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }

    fn into_text(mut self) -> String {
        self.headers.entry("content-length").or_insert(self.body.len().to_string());
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("HTTP/1.1 {} Status\r\nconnection: close\r\n{headers}\r\n{}", self.status, self.body)
    }
}

#[derive(Clone)]
pub struct Service {
    /// Without a final `/`.
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Service {
    /// The service lasts as long as the tests' process, and gives each request a thread.
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = service.requests.clone();
        let serve = Arc::new(move |mut connection: TcpStream| {
            let mut request = Request::read(&connection)?;
            let mut earlier = requests.lock().unwrap();
            request.index = earlier.len();
            earlier.push(request.clone());
            drop(earlier);
            connection.write_all(answer(&request).into_text().as_bytes()).ok()
        });
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(connection));
            }
        });
        service
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.target).collect()
    }
}
