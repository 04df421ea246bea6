CREATE TABLE patients (
    id integer, name varchar(40), age integer, email varchar(60), driving_licence varchar(20), ssn varchar(11),
    credit_card varchar(19), debit_card varchar(19)
);
INSERT INTO patients VALUES
    (10, 'Patient Ten', 58, 'ten@example.com', 'X0000010', '900-00-0010', '9000-0000-0000-1010', NULL),
    (2, 'Patient Two', 34, 'two@example.org', 'X0000002', '900-00-0002', '9000-0000-0000-1002', '9000-0000-0000-2002'),
    (7, 'Patient Seven', 71, 'seven@example.net', NULL, '900-00-0007', '9000-0000-0000-1007', '9000-0000-0000-2007'),
    (1, 'Patient One', 45, 'one@example.com', 'X0000001', '900-00-0001', '9000-0000-0000-1001', '9000-0000-0000-2001');

CREATE TABLE billing (invoice integer PRIMARY KEY, patient_id integer, past_due decimal(10, 2));
INSERT INTO billing VALUES (501, 1, 0), (502, 2, 120.50), (503, 10, 80), (504, 10, 15.25), (505, 7, NULL), (506, 99, 40);

CREATE TABLE collections (
    invoice integer PRIMARY KEY, patient_id integer, patient_name varchar(40), amount_due decimal(10, 2),
    primary_card varchar(19), secondary_card varchar(19)
);
