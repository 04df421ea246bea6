//! A minimal HTTP client for the servers that a test starts on loopback. It sends the path and the headers
//! unchanged.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::Duration,
};

use super::Json;

pub struct Reply {
    pub status: u16,
    /// The status line and the headers, in lower case.
    head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    #[track_caller]
    pub fn succeeds(self) -> Json {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn is_refused(&self, status: u16, phrase: &str) {
        assert_eq!(self.status, status, "{}", self.body);
        assert!(self.body.contains(phrase), "no `{phrase}` in {}", self.body);
    }
}

/// Sends one request, and reads the response. `request` is a method and a path, such as `GET /`.
pub fn send(port: u16, request: &str, headers: &[(&str, &str)], body: &str) -> std::io::Result<Reply> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    stream.write_all(
        format!("{request} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}").as_bytes(),
    )?;

    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > "\r\n".len() {}
    let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
    let status = status.ok_or_else(|| std::io::Error::other(format!("no status in `{head}`")))?;
    let mut reply = Reply { status, head: head.to_lowercase(), body: String::new() };
    let length = reply.header("content-length").map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_string(&mut reply.body)?;
    Ok(reply)
}
