# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this, and shares its variables.
# The servers of files, which serve the folder $run/files or keep their objects in memory.

file_servers=(sshd vsftpd logins nginx azurite gcs)

# OpenSSH, which takes a key.
start_sshd() {
    local port name
    port=$(free_port)
    for name in host user; do
        ssh-keygen -q -t ed25519 -N '' -f "ssh-$name"
    done
    # Tests also reach the server through proxies, on other ports.
    echo "[127.0.0.1]:* $(<ssh-host.pub)" >known_hosts
    cat >sshd.conf <<CONF
ListenAddress 127.0.0.1:$port
HostKey $run/ssh-host
AuthorizedKeysFile $run/ssh-user.pub
Subsystem sftp internal-sftp
KexAlgorithms curve25519-sha256
PasswordAuthentication no
StrictModes no
PidFile none
CONF
    # Under root the server needs this folder, which only its system service would make.
    ((EUID != 0)) || install --directory --mode 755 /run/sshd
    launch sshd "$(type -P sshd)" -D -e -f "$run/sshd.conf"
    await_port sshd "$port"
    publish PIPELINE_TEST_SFTP "sftp://$(id -un)@127.0.0.1:$port$run/files/" \
        PIPELINE_TEST_SSH_KEY "$run/ssh-user" PIPELINE_TEST_KNOWN_HOSTS "$run/known_hosts"
}

# vsftpd has no standard listing, and demands that each transfer resume the login's TLS session.
start_vsftpd() {
    local port
    port=$(free_port)
    echo "$password" >vsftpd.passwords
    printf '%s\n' listen=YES listen_address=127.0.0.1 "listen_port=$port" run_as_launching_user=YES seccomp_sandbox=NO \
        anonymous_enable=YES secure_email_list_enable=YES "email_password_file=$run/vsftpd.passwords" delay_failed_login=0 \
        "anon_root=$run/files" write_enable=YES anon_upload_enable=YES anon_mkdir_write_enable=YES \
        anon_other_write_enable=YES anon_umask=000 max_per_ip=0 \
        ssl_enable=YES allow_anon_ssl=YES force_anon_logins_ssl=YES force_anon_data_ssl=YES \
        "rsa_cert_file=$run/server.pem" "rsa_private_key_file=$run/server.key" >vsftpd.conf
    chown "$owner" vsftpd.conf vsftpd.passwords
    launch vsftpd "${as_owner[@]}" vsftpd "$run/vsftpd.conf"
    await_port vsftpd "$port"
    publish PIPELINE_TEST_FTPS "ftps://anonymous@localhost:$port$run/files/"
}

# An FTP server and an SFTP server that take a password, and need no account on the machine.
start_logins() {
    local ftp sftp
    ftp=$(free_port) sftp=$(free_port)
    PASSWORD=$password launch logins python "$root/tests/file_servers.py" "$run/files" "$ftp" "$sftp" "$run/ssh-host"
    await_port logins "$sftp"
    publish PIPELINE_TEST_FTP "ftp://pipeline@127.0.0.1:$ftp/" PIPELINE_TEST_SFTP_BY_PASSWORD "sftp://pipeline@127.0.0.1:$sftp/"
}

start_nginx() {
    local plain secure
    plain=$(free_port) secure=$(free_port)
    install --directory --owner "$owner" nginx
    echo "pipeline:{PLAIN}$password" >nginx/users
    cat >nginx/nginx.conf <<CONF
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:$plain;
        listen 127.0.0.1:$secure ssl;
        ssl_certificate $run/server.pem;
        ssl_certificate_key $run/server.key;
        root $run/files;
        location /no-ranges/ { alias $run/files/; max_ranges 0; }
        location /generated/ { alias $run/files/; ssi on; ssi_types *; }
        location /private/ { alias $run/files/; auth_basic files; auth_basic_user_file users; }
        location /signed/ { alias $run/files/; if (\$arg_token != $password) { return 403; } }
        location ~ ^/to-plain/(.*) { return 302 http://127.0.0.1:$plain/\$1; }
    }
}
CONF
    chown -R "$owner" nginx
    launch nginx "${as_owner[@]}" nginx -e stderr -p "$run/nginx" -c nginx.conf
    await_port nginx "$secure"
    publish PIPELINE_TEST_HTTP "http://127.0.0.1:$plain/" PIPELINE_TEST_HTTPS "https://localhost:$secure/"
}

# Microsoft's emulator of Blob Storage, and an independent one of Google Cloud Storage. Each has the bucket `files`.
start_emulators() {
    local azure google key connection
    azure=$(free_port) google=$(free_port) key=$(openssl rand -base64 32)
    AZURITE_ACCOUNTS=pipeline:$key launch azurite azurite-blob --blobHost 127.0.0.1 --blobPort "$azure" \
        --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent
    launch gcs gcp-storage-emulator start --host 127.0.0.1 --port "$google" --in-memory --quiet --default-bucket files
    await_port gcs "$google"
    await_port azurite "$azure"
    connection="AccountName=pipeline;AccountKey=$key;BlobEndpoint=http://127.0.0.1:$azure/pipeline"
    AZURE_STORAGE_CONNECTION_STRING=$connection logged azurite python "$root/tests/cloud_clients.py" create az://files/
    publish PIPELINE_TEST_AZURE "$connection" PIPELINE_TEST_GCS "http://127.0.0.1:$google" \
        PIPELINE_TEST_CLOUD_PYTHON "$(type -P python)"
}

start_file_servers() {
    local PATH=$PATH
    use_file_servers
    install --directory --mode 777 files
    start_sshd
    start_vsftpd
    start_logins
    start_nginx
    start_emulators
    publish PIPELINE_TEST_FILES "$run/files" PIPELINE_TEST_PASSWORD "$password"
}
