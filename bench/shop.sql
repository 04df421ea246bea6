-- Ten related tables for the copy suite. psql's variable `unit` is a thousandth of all the rows.
SET client_min_messages = warning;
CREATE FUNCTION pg_temp.spread(n bigint, among bigint) RETURNS bigint
    RETURN 1 + (hashint8(n) & 2147483647) % among;
CREATE FUNCTION pg_temp.word(n bigint) RETURNS text
    RETURN initcap(translate(left(md5(n::text), 7), '0123456789', 'lnrstiouem'));
CREATE FUNCTION pg_temp.moment(n bigint) RETURNS timestamptz
    RETURN timestamptz '2020-01-01Z' + n * interval '97 seconds';

CREATE TABLE stores AS SELECT n AS id, 'S' || n AS code, pg_temp.word(n) AS label,
    (ARRAY['EU', 'US', 'APAC'])[1 + n % 3] AS region, n % 9 > 0 AS is_open, pg_temp.moment(n) AS created_at
    FROM generate_series(1, :unit::bigint) n;
CREATE TABLE products AS SELECT n AS id, 'SKU-' || n AS sku, pg_temp.word(-n) || ' kit' AS title,
    (n % 50000 / 100.0)::numeric(10, 2) AS price, (n % 4000)::int AS grams, n % 7 > 0 AS is_listed,
    pg_temp.moment(n) AS created_at
    FROM generate_series(1, 9 * :unit::bigint) n;
CREATE TABLE customers AS SELECT n AS id, pg_temp.spread(n, :unit) AS store_id,
    pg_temp.word(n + 1e9::bigint) AS first_name, pg_temp.word(n + 2e9::bigint) AS last_name,
    'c' || n || '@mail.example' AS email, '+1 555 ' || lpad(n::text, 7, '0') AS phone,
    date '1950-01-01' + (n % 18000)::int AS born_on, (ARRAY['free', 'plus', 'pro'])[1 + n % 3] AS tier,
    pg_temp.moment(n) AS created_at
    FROM generate_series(1, 100 * :unit::bigint) n;
CREATE TABLE addresses AS SELECT n AS id, pg_temp.spread(n, 100 * :unit) AS customer_id,
    n % 900 + 1 || ' ' || pg_temp.word(n % 5000 + 3e9::bigint) || ' Street' AS street,
    pg_temp.word(n % 800 + 4e9::bigint) AS city, lpad((n % 99999)::text, 5, '0') AS postcode,
    (ARRAY['DE', 'FR', 'US', 'JP'])[1 + n % 4] AS country, n % 2 = 0 AS is_default
    FROM generate_series(1, 100 * :unit::bigint) n;
CREATE TABLE orders AS SELECT n AS id, pg_temp.spread(n, 100 * :unit) AS customer_id,
    pg_temp.spread(-n, 100 * :unit) AS address_id, (ARRAY['new', 'paid', 'sent'])[1 + n % 3] AS status,
    (n % 90000 / 100.0)::numeric(12, 2) AS total, 'EUR' AS currency,
    '198.18.' || n % 251 || '.' || n % 241 AS client_ip, pg_temp.moment(n) AS placed_at
    FROM generate_series(1, 200 * :unit::bigint) n;
CREATE TABLE order_lines AS SELECT n AS id, 1 + (n - 1) * 2 / 3 AS order_id,
    pg_temp.spread(n, 9 * :unit) AS product_id, (1 + n % 5)::int AS quantity,
    (n % 50000 / 100.0)::numeric(10, 2) AS price, (n % 4 * 5)::smallint AS discount
    FROM generate_series(1, 300 * :unit::bigint) n;
CREATE TABLE payments AS SELECT n AS id, n AS order_id, (n % 90000 / 100.0)::numeric(12, 2) AS amount,
    (ARRAY['card', 'debit'])[1 + n % 2] AS method, (4000000000000000 + n * 7919)::text AS card_number,
    pg_temp.word(n + 1e9::bigint) || ' ' || pg_temp.word(n + 2e9::bigint) AS cardholder,
    pg_temp.moment(n) AS paid_at
    FROM generate_series(1, 120 * :unit::bigint) n;
CREATE TABLE shipments AS SELECT n AS id, 2 * n AS order_id, (ARRAY['post', 'van'])[1 + n % 2] AS carrier,
    'T' || 1000000000 + n * 31 AS tracking, pg_temp.word(n + 5e9::bigint) AS signed_by,
    pg_temp.moment(n) AS sent_at, pg_temp.moment(n + 2000) AS arrived_at
    FROM generate_series(1, 80 * :unit::bigint) n;
CREATE TABLE reviews AS SELECT n AS id, pg_temp.spread(n, 100 * :unit) AS customer_id,
    pg_temp.spread(-n, 9 * :unit) AS product_id, (1 + n % 5)::smallint AS stars,
    'It came on time, and ' || pg_temp.word(n + 6e9::bigint) || ' says that it works well.' AS body,
    pg_temp.moment(n) AS created_at
    FROM generate_series(1, 40 * :unit::bigint) n;
CREATE TABLE visits AS SELECT n AS id, pg_temp.spread(n, 100 * :unit) AS customer_id,
    md5(n::text)::uuid AS request, '/p/' || n % 9000 AS path, md5((-n)::text) AS session_token,
    (n % 900)::int AS milliseconds, pg_temp.moment(n) AS seen_at
    FROM generate_series(1, 50 * :unit::bigint) n;

SELECT format('ALTER TABLE %I ADD PRIMARY KEY (id)', tablename) FROM pg_tables WHERE schemaname = 'public' \gexec
SELECT format('ALTER TABLE %I ADD FOREIGN KEY (%I) REFERENCES %I', child, key, parent),
    format('CREATE INDEX ON %I (%I)', child, key)
FROM (VALUES ('customers', 'store_id', 'stores'), ('addresses', 'customer_id', 'customers'),
    ('orders', 'customer_id', 'customers'), ('orders', 'address_id', 'addresses'),
    ('order_lines', 'order_id', 'orders'), ('order_lines', 'product_id', 'products'),
    ('payments', 'order_id', 'orders'), ('shipments', 'order_id', 'orders'),
    ('reviews', 'customer_id', 'customers'), ('reviews', 'product_id', 'products'),
    ('visits', 'customer_id', 'customers')) keys (child, key, parent) \gexec
CREATE UNIQUE INDEX ON customers (email);
CREATE UNIQUE INDEX ON products (sku);
CREATE INDEX ON orders (placed_at);
VACUUM (FREEZE, ANALYZE);
