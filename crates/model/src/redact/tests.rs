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
        "DB_PASS=«$ecret123»",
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
        "app --db-password «swordfish» --port 1",
        "app --token=«swordfish»",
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
fn what_is_only_likely_to_be_one_is_masked_in_prose_alone() {
    for case in [
        "password: «swordfish»",
        "let password = «read(»);",
        "connect(password=«password»)",
        "machine db login ana password «hunter2»",
        "APP_KEY=«x» up",
        "token=«abcdef»",
        "docker service create --secret «tls-2026» app",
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
