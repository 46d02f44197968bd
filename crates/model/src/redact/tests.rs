use super::*;

/// In each case, the secret stands between « and ».
fn both_ways(case: &str) -> (String, String) {
    let (before, rest) = case.split_once('«').unwrap();
    let (secret, after) = rest.split_once('»').unwrap();
    (format!("{before}{secret}{after}"), format!("{before}{MASK}{after}"))
}

#[test]
fn what_is_surely_a_password_is_masked_in_prose_and_in_code() {
    for case in [
        "cannot connect to postgres://app:«made-up-Pw-9902»@db/shop, sorry",
        "postgres://app:«p@ss»@db/x",
        "redis://:«a/b+c»@cache:6379",
        "smtp://ana@example.com:«swordfish»@mail",
        "app:«hunter2»@tcp(db:3306)/shop",
        "DB_PASSWORD=«swordfish», up",
        "PGPASSWORD=«größe» psql",
        "export AWS_SECRET_ACCESS_KEY=«/aB3dEfG+hIjK»",
        "SECRET_KEY_BASE='«two words»'",
        "mount -o user=ana,password=«swordfish» //nas/a /mnt",
        "GET /hook?a=1&token=«abc123def» 200",
        "DB_PW=«swordfish»",
        "git clone https://«a1b2c3d4e5f6a1b2c3d4e5f6»@git.example.com/app",
        "Server=db;Pwd=«swordfish»;",
        r#"{"api_key": "«a \"b\"»", "n": 1}"#,
        r#""body": "{\"password\":\"«swordfish»\"}""#,
        "  password: «hunter2»",
        "<password>«swordfish»</password>",
        "> Authorization: Basic «YTpi»\r\nok",
        "curl -H 'Authorization: Bearer «abcdef»' https://example.com",
        "sent Bearer «abcdef123456», and Basic auth",
        "header is Basic «Ym90OnN3b3JkZmlzaA==»",
        "app --db-password «hunter2» --port 1",
        "app --token=«swordfish»",
        "app --token «swordfish»",
        "app --db-password «swordfish» --port 1",
        "CLIENT_SECRET=«swordfish» app",
        "DB_PASSWORD_PRIMARY=«swordfish»",
        "mysql -u root -p«swordfish» shop",
        "mysqldump -p«hunter2» shop",
        "sshpass -p «swordfish» ssh web1",
        "redis-cli -h cache -a «swordfish» ping",
        "curl -su bot:«swordfish» https://example.com",
        "ALTER USER app PASSWORD '«sword fish»';",
        "login of app with password «hunter2» failed",
    ] {
        let (said, shown) = both_ways(case);
        assert_eq!([redact(&said), redact_code(&said), redact(&shown)], [shown.as_str(); 3]);
        assert_eq!(mask_tokens(&said), said);
    }
}

#[test]
fn a_random_value_is_masked_wherever_something_calls_it_a_password() {
    for case in [
        "DB_PASSWORD_PRIMARY=«»",
        "GITHUB_TOKEN_RO=«»",
        "VAULT_SECRET_ID=«»",
        "DBPASS=«»",
        "ROOTPW=«»",
        "REDISCLI_AUTH=«»",
        "DB_CREDENTIALS=«»",
        "client_secret=«»",
        "Server=db; Uid=app; Pwd=«»;",
        "AccountName=x;AccountKey=«»",
        "cannot log in with password: «» was refused",
        "app --token «»",
        r"postgres:\/\/app:«»@db\/shop",
        "postgres%3A%2F%2Fapp%3A«»%40db",
        "Command '['mysqldump', '-u', 'root', '-p«»', 'shop']' returned non-zero exit status 2.",
        "['pgcli', '--password', '«»']",
        "['curl', '-u', 'bot:«»', 'http://x']",
        r#"["redis-cli","-a","«»"]"#,
        "mongosh -u admin -p «»",
        "ldapsearch -D cn=admin -w «»",
        "openssl pkcs12 -passin pass:«»",
        "sqlcmd -U sa -P «»",
        "ipmitool -U admin -P «»",
        "smbclient //nas/x -U bob%«»",
        "sqlplus -s scott/«»@orcl",
        "curl --proxy-user bob:«» http://x",
        "curl -x bob:«»@proxy:3128 http://x",
        r#"{"name": "DB_PASSWORD", "value": "«»"}"#,
        "- name: DBPASS\n  value: «»",
        r#"{"Authorization": ["Token «»"]}"#,
        "('Authorization', 'Token «»')",
        "'password': b'«»'",
    ] {
        let (said, shown) = both_ways(&case.replace('«', "«Zq7madeup"));
        assert_eq!([redact(&said), redact_code(&said), redact(&shown)], [shown.as_str(); 3]);
    }
}

#[test]
fn a_password_may_hold_any_character() {
    for password in ["(abc", "{abc", "<abc", "-abc", r"ab\cd", r"ab\ncd", "123#abc"] {
        for case in ["DB_PASSWORD=«»", "postgres://app:«»@db/shop"] {
            let (said, shown) = both_ways(&case.replace('«', &format!("«{password}")));
            assert_eq!([redact(&said), redact_code(&said)], [shown.as_str(); 2]);
        }
    }
}

#[test]
fn a_passphrase_in_a_list_of_variables_is_masked_whole() {
    assert_eq!(redact("DB_PASSWORD=correct horse staple\nHOME=/root"), "DB_PASSWORD=[secret]\nHOME=/root");
}

#[test]
fn a_field_is_judged_with_its_name() {
    let with = |secret: &str, number: Value| {
        serde_json::json!({
            "password": secret, "key": "disk2026", "tokens": 150_000, "db_password": number, "api_key": [secret],
            "env": [{"name": "DB_PASSWORD", "value": secret}], format!("redis://:{secret}@cache"): "down",
        })
    };
    let mut value = with("swordfish", 12_345_678.into());
    redact_json("", &mut value);
    assert_eq!(value, with(MASK, MASK.into()));
}

#[test]
fn a_line_is_redacted_before_it_is_cut() {
    assert_eq!(redacted_line("redis://:swordfish-swordfish@cache", 20), "redis://:[secret]@c…");
}

#[test]
fn what_is_only_likely_to_be_one_is_masked_in_prose_alone() {
    for case in [
        "password: «swordfish»",
        "let password = «read(»);",
        "connect(password=«password»)",
        "machine db login ana password «hunter2»",
        "APP_KEY=«x» up",
        "token=«abcdef»",
        "DB_PASS=«$ecret123»",
        "helm upgrade --set auth.existingSecret=«pg-auth»",
        "kubectl annotate ingress shop auth-secret=«basic-auth»",
        "tls_secret=«shop-tls»",
        "user=ana pass=«swordfish»",
        "user: ana, password: «swordfish», host: db",
        "DB_PASSWORD=«@lower7»",
        "password:\n  «swordfish»\nuser: ana",
        "postgres://app:«$ecret7_»@db/shop",
        "postgres://app:«@lower7»@db/shop",
        "https://maps.example.com/api?key=«Zq7madeup»&q=1",
        "https://example.com/c?sv=1&sig=«Zq7madeup»",
        "map[password:«[Zq7madeup]]»",
        "Cookie: «a=b; session=c»",
    ] {
        let (said, shown) = both_ways(case);
        assert_eq!([redact(&said), redact_code(&said)], [shown, said]);
    }
}

#[test]
fn harmless_text_stays() {
    for said in [
        "PASSWORD_FILE=/x token=$TOKEN max_tokens=100 PASSWORD=/run/secrets/db",
        r#"PGPASSWORD="$(cat ~/.pw)" psql "postgres://app:${PW}@db/shop" --no-password shop"#,
        r#"curl -H "Authorization: Bearer $TOKEN" -u "bot:$API_PASS" http://web1:8080/a@b"#,
        r#"sed -i "s/^password=.*/password=$NEW/" app.ini; grep "password=" "$file"; : "${TOKEN:?is missing}""#,
        "docker login --password-stdin; mysql -u root -p\"$PW\"; find /var/lib/mysql -user mysql -print",
        "skopeo inspect docker://nginx:latest@sha256:0a1b; ansible --ask-pass web1",
        "Failed password for root from 10.0.0.1; invalid token: expired; Access denied (using password: YES)",
        "/etc/passwd: denied\npasswd: Authentication failure\nops ALL=NOPASSWD: /bin/true\n--- PASS: TestDisk2Full",
        "pass=12 fail=0 next_page_token=Cg4abc123 Bearer authentication, basic configuration",
        "sh: DB_PASSWORD: parameter not set\nbash: DB_PASSWORD: unbound variable",
        "if token == other { Token::new(password) }",
        "ansible-playbook site.yml --private-key deploy.pem; kubectl create secret generic a --from-file=private_key=key.pem",
        "sshpass -e ssh -p 2222 backup@nas; docker run vault-secret:v1.12.3; docker run --name mongo -p 27017:27017 mongo",
        r#"PGPASSWORD=$dbPass psql; curl -H "Authorization: Bearer $apiToken" -u "bot:$(cat /run/pw)" http://x"#,
        r#"sed -i 's/^DB_PASSWORD=.*$/DB_PASSWORD='"$NEW"'/' a; sed -i '/^API_TOKEN=/d;s/^OLD_TOKEN=/NEW_TOKEN=/' a"#,
        "echo 'ops ALL=(root) NOPASSWD:SETENV: /bin/true'; docker service create --secret tls-2026 app",
        "feat: add --token option to the CLI\nExplain the --token option and the --password flag",
        "Could not read password: Permission denied\nPassword: expired for user bob",
        "Invalid password: authentication failed for user app\nauthorization: denied by policy p12",
        "failed to get token: x509: certificate has expired\nFailed to refresh token: HTTP503 from upstream",
        "FAILED tests/test_auth.py::test_token: AssertionError\nnpm ERR! missing: jsonwebtoken=9.0.2",
        "fail=3 pass=1204 sort_key=created_at key=disk2026 token_count=150000 TOKEN_LIFETIME=3600\nsecond_pass: 12.5s",
        "DB_PASSWORD_FILE=pw1234x TLS_SECRET_NAME=shop2026 SSH_AUTH_SOCK=/tmp/ssh-Xy12/agent.1 AUTH_MODE=ldap",
        "DB_PASSWORD=<your password> token={token} password={{ db.password }} password=(none) password=@pw.txt",
        "api_key:billing vault-token:web1",
        "password:\n  type: string\nrotate-password: Rotate the password of the database",
        "http%3A%2F%2Fweb1%3A8080%2Fa%40b http://consul/kv?key=config",
    ] {
        assert_eq!([redact(said), redact_code(said)], [said; 2]);
    }
}

#[test]
fn a_token_is_known_by_its_shape() {
    let long = "a1".repeat(20);
    for token in [
        format!("xoxb-1{long}"),
        format!("xapp-1-{long}"),
        format!("hooks.slack.com/services/{long}"),
        format!("123456789:AA{}", &long[..33]),
        format!("ghp_{long}"),
        format!("github_pat_{long}"),
        format!("glpat-{long}"),
        format!("npm_{}", &long[..36]),
        format!("sk-ant-{long}"),
        format!("rk_live_{long}"),
        format!("AKIA{}", "A".repeat(16)),
        format!("AIza{}", &long[..35]),
        format!("eyJ{long}.eyJ{long}.{long}"),
    ] {
        let (said, shown) = both_ways(&format!("task-{long} got «{token}»\nand went on"));
        assert_eq!([mask_tokens(&said), redact_code(&said), redact(&said)], [shown.as_str(); 3]);
    }
}

/// `<` and `>` are a key's markers, and `@` is one of its lines.
fn with_a_key(text: &str) -> String {
    let marker = |word| format!("-----{word} RSA {} KEY-----", "PRIVATE");
    text.replace('<', &marker("BEGIN")).replace('>', &marker("END")).replace('@', &"bm90".repeat(16))
}

#[test]
fn a_private_key_is_found_however_it_is_laid_out() {
    for case in [
        "key: |\r\n  «<\r\n  @\r\n  YQ==\r\n  >»\r\nb",
        "«<\nProc-Type: 4,ENCRYPTED\nDEK-Info: DES,00\n\n@\n>»\n@",
        "k = \"«<\\n\" +\n  \"@\\n\" +\n  \">»\"",
        r#"{"key": "«<\n@\n@\n>»\n", "id": 1}"#,
        "app: «<\napp: @\napp: @\napp: >»\n",
        "a\n-«<\n-@\n-@»\nb",
        " «@\n YQ==\n >»\n-a",
        "app: «@\napp: @\napp: YQ==\napp: >»",
    ] {
        let (said, shown) = both_ways(&with_a_key(case));
        assert_eq!([mask_tokens(&said), redact(&said)], [shown.as_str(); 2]);
        let code = redact_code(&said);
        assert_eq!(code.split('\n').count(), said.split('\n').count());
        assert_eq!(code.replace('\n', ""), shown.replace('\n', ""));
    }
}

#[test]
fn code_that_only_names_a_keys_markers_stays() {
    let code = with_a_key("if line == \"<\" {\n    read()\n}\n@\nlet end = \">\";\n");
    assert_eq!(redact_code(&code), code);
}

#[test]
fn a_password_in_utf_16_is_found() {
    let wide = |text: &str| text.chars().flat_map(|c| [c, '\0']).collect::<String>();
    assert_eq!(
        [redact(&wide("DB_PASSWORD=abc\n")), redacted(&wide("DB_PASSWORD=abc\n"))],
        ["DB_PASSWORD=[secret]\n"; 2]
    );
    assert_eq!(redact(&wide("fine")), wide("fine"));
    assert_eq!(redact("DB_PASSWORD=abc\0HOME=/root"), "DB_PASSWORD=[secret]\0HOME=/root");
}
