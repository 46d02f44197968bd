//! Stands between a replica and PostgreSQL, and fails as a network does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use url::Url;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Up,
    /// Every connection is closed, and so is each new one.
    Cut,
    /// Every connection that is open now goes silent for good. New ones work.
    Forgotten,
}

#[derive(Clone)]
pub struct Relay {
    /// The database, by way of this.
    pub url: String,
    link: watch::Sender<Link>,
    loses_an_answer: Arc<AtomicBool>,
}

impl Relay {
    pub async fn to(database: &str) -> Self {
        let mut url = Url::parse(database).expect("a URL");
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let server = url.port().expect("a port");
        url.set_port(Some(listener.local_addr().expect("an address").port())).expect("a URL with a port");
        let relay = Self { url: url.into(), link: watch::Sender::new(Link::Up), loses_an_answer: Arc::default() };
        let own = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(own.clone().pass(client, server));
            }
        });
        relay
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// The next commit of a decision reaches the database, and its answer does not come back.
    pub fn lose_the_next_decisions_answer(&self) {
        self.loses_an_answer.store(true, Ordering::Relaxed);
    }

    async fn pass(self, mut client: TcpStream, server: u16) -> std::io::Result<()> {
        let mut link = self.link.subscribe();
        let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let mut up = vec![0; 1 << 16];
        let mut down = vec![0; 1 << 16];
        let mut has_a_decision = false;
        while *link.borrow() != Link::Cut {
            tokio::select! {
                _ = link.changed() => if *link.borrow() == Link::Forgotten {
                    drop(server);
                    return std::future::pending().await;
                },
                read = server.read(&mut down) => match read? {
                    0 => break,
                    count => client.write_all(&down[..count]).await?,
                },
                read = client.read(&mut up) => {
                    let sent = &up[..read?];
                    let holds = |words: &[u8]| sent.windows(words.len()).any(|part| part == words);
                    has_a_decision |= holds(b"INSERT INTO decisions");
                    server.write_all(sent).await?;
                    if sent.is_empty() {
                        break;
                    } else if has_a_decision && holds(b"COMMIT\0") && self.loses_an_answer.swap(false, Ordering::Relaxed) {
                        return server.read(&mut down).await.map(drop);
                    }
                }
            }
        }
        Ok(())
    }
}
