//! The database's password: where it is kept, and how it may be spelt.

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::tokens;

/// A shorter password may be an ordinary word, such as the user's name, and masking it would garble plans.
const SHORTEST_MASKED: usize = 12;

/// Returns the address, with the environment's password added if the address has none.
pub(super) fn added_to(url: &Url) -> Result<Url, String> {
    let mut url = url.clone();
    if spellings(&url).is_empty()
        && let Some(password) = tokens::secret("PGPASSWORD")?
    {
        url.query_pairs_mut().append_pair("password", password.expose_secret());
    }
    Ok(url)
}

pub(super) fn to_mask(url: &Url) -> impl Iterator<Item = SecretString> {
    let long = spellings(url).into_iter().filter(|(plain, _)| plain.len() >= SHORTEST_MASKED);
    long.flat_map(|(plain, escaped)| [plain.into(), escaped.into()])
}

/// Each password in the address, as the server gets it and as the address escapes it.
fn spellings(url: &Url) -> Vec<(String, &str)> {
    let before_host = url.password().map(|escaped| (percent_decode_str(escaped).decode_utf8_lossy().into(), escaped));
    let in_query = url.query().unwrap_or_default().split('&').filter_map(|pair| {
        let (_, plain) = url::form_urlencoded::parse(pair.as_bytes()).find(|(name, _)| name == "password")?;
        Some((plain.into_owned(), pair.split_once('=')?.1))
    });
    before_host.into_iter().chain(in_query).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(address: &str) -> Vec<String> {
        to_mask(&address.parse().unwrap()).map(|spelling| spelling.expose_secret().to_owned()).collect()
    }

    #[test]
    fn a_password_is_masked_both_plain_and_escaped() {
        assert_eq!(masked("postgres://bot:made%40up+password@db/bot"), ["made@up+password", "made%40up+password"]);
        assert_eq!(masked("postgres://bot:bWFkZS11cC1vbmU=@db/bot"), ["bWFkZS11cC1vbmU=", "bWFkZS11cC1vbmU%3D"]);
        assert_eq!(masked("postgres://db/bot?user=bot&password=made+up%26long"), ["made up&long", "made+up%26long"]);
    }

    #[test]
    fn a_short_password_is_not_masked_however_long_its_escapes() {
        for address in ["postgres://bot:postgres@db/bot", "postgres://bot:%61%62%63%64%65@db/bot", "postgres:///bot"] {
            assert_eq!(masked(address), [""; 0]);
        }
    }
}
