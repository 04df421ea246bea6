# shellcheck shell=bash disable=SC2034 # The variables are read by the scripts that source this.
# Where the development tools live, and how they are installed.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/pipeline

# Debian keeps the database servers off an ordinary user's PATH.
PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...: installs without starting any service, now or at the next boot.
apt_install() (
    type -P apt-get >/dev/null || die "install your system's equivalent of: $*"
    new_services=()
    for service in nginx pgbouncer postgresql prometheus ssh vsftpd; do
        [[ -e /etc/init.d/$service ]] || new_services+=("$service")
    done

    # Packages ask this program before they start a service. The machine's own is set aside.
    policy=/usr/sbin/policy-rc.d
    divert=(dpkg-divert --quiet --local --rename --divert "$policy.pipeline")
    as_root "${divert[@]}" --add "$policy"
    trap 'as_root rm -f "$policy"; as_root "${divert[@]}" --remove "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
    as_root chmod 755 "$policy"

    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends --no-remove "$@"
    for service in "${new_services[@]}"; do
        [[ ! -e /etc/init.d/$service ]] || as_root update-rc.d "$service" disable
    done
)

# need COMMAND:PACKAGE...: installs the Debian package of each missing command, and Python.
need() {
    local pair missing=()
    for pair; do
        type -P "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}" >&2
}

# need_packages PACKAGE...: for those that hold no command.
need_packages() {
    dpkg --status "$@" >/dev/null 2>&1 || apt_install "$@" >&2
}

# install_once FOLDER COMMAND...: runs the command unless it has already filled the folder.
# The lock is for other checkouts, which share the cache.
install_once() (
    folder=$1
    shift
    mkdir -p "$cache"
    exec 9>"$folder.lock"
    flock 9
    [[ ! -e $folder/.installed ]] || return 0
    rm -rf "$folder"
    "$@" >&2
    touch "$folder/.installed"
)

make_venv() {
    python3 -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check "${@:2}"
}

# use_venv REQUIREMENT...: puts a virtual environment with these packages first on PATH.
# Its name comes from the pins and the interpreter, so that changing either makes a new one.
use_venv() {
    local folder
    folder=$cache/venv-$({ python3 -VV; echo "$@"; } | sha256sum | cut -c 1-12)
    install_once "$folder" make_venv "$folder" "$@"
    PATH=$folder/bin:$PATH
}

# use_npm PACKAGE@VERSION...: puts their commands first on PATH, and lets `require` find them.
use_npm() {
    local folder
    folder=$cache/npm-$(echo "$@" | sha256sum | cut -c 1-12)
    install_once "$folder" npm install --prefix "$folder" --engine-strict --ignore-scripts \
        --no-audit --no-fund --no-update-notifier --loglevel error "$@"
    PATH=$folder/node_modules/.bin:$PATH
    export NODE_PATH=$folder/node_modules
}

use_linters() {
    need shellcheck:shellcheck node:nodejs npm:npm
    use_venv ruff==0.17.8 mypy==2.5.0
    use_npm eslint@9.39.5 @eslint/js@9.39.5 typescript@7.1.2
}

# use_conda NAME=VERSION: installs a package of conda-forge, and names its folder in $conda_folder.
use_conda() {
    type -P micromamba >/dev/null || die "$1 comes from conda-forge; install micromamba"
    conda_folder=$cache/${1/=/-}
    install_once "$conda_folder" micromamba create --quiet --yes --prefix "$conda_folder" \
        --override-channels --channel conda-forge "$1"
}

# Names MySQL's own programs in $mysql_programs. They stay off PATH, where MariaDB's have the same names.
use_mysql() {
    use_conda "mysql-server=${PIPELINE_MYSQL_VERSION:-9.6.0}"
    mysql_programs=$conda_folder/bin
}

# Names the programs of PostgreSQL 18 in $postgres18_programs. Under root the server runs as `nobody`, who cannot
# reach root's cache, so they are then kept in the system's.
use_postgres18() {
    local cache=$cache
    ((EUID != 0)) || cache=/var/cache/pipeline
    use_conda "postgresql=${PIPELINE_POSTGRES_VERSION:-18.6}"
    postgres18_programs=$conda_folder/bin
}

# An independent engine that speaks SQL Server's protocol and part of its SQL.
use_iridium() {
    local version=0.1.13
    install_once "$cache/iridium-$version" cargo install --quiet --locked --debug \
        --root "$cache/iridium-$version" "iridium_server@$version"
    PATH=$cache/iridium-$version/bin:$PATH
}

# ScriptDom is Microsoft's parser of T-SQL. It comes inside their mssql-cli, and runs on .NET.
use_scriptdom() {
    use_conda dotnet-runtime=8.0
    export DOTNET_ROOT=$conda_folder/lib/dotnet DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
    use_venv pythonnet==3.0.5
    install_once "$cache/mssql-cli-1.0.0" python -m pip install --quiet --disable-pip-version-check \
        --no-deps --target "$cache/mssql-cli-1.0.0" mssql-cli==1.0.0
    PIPELINE_TEST_SCRIPTDOM=$(find "$cache/mssql-cli-1.0.0" -name Microsoft.SqlServer.TransactSql.ScriptDom.dll)
    PIPELINE_TEST_PYTHON=$(type -P python)
    export PIPELINE_TEST_SCRIPTDOM PIPELINE_TEST_PYTHON
}

# Puts Azurite, and a Python that has other servers of files and the clouds' own clients, first on PATH.
use_file_servers() {
    need ssh:openssh-client sshd:openssh-server vsftpd:vsftpd nginx:nginx-light node:nodejs npm:npm
    use_npm azurite@3.35.0
    use_venv pyftpdlib==2.2.0 asyncssh==2.26.0 gcp-storage-emulator==2026.7.19 \
        azure-storage-blob==12.31.1 google-cloud-storage==3.18.2
}

# Names in $PIPELINE_TEST_PEERS a Python that has other people's readers and writers of our formats.
use_format_peers() {
    use_venv fastavro==1.16.0 cramjam==2.15.1 lxml==6.2.1 openpyxl==3.1.5
    PIPELINE_TEST_PEERS=$(type -P python)
    export PIPELINE_TEST_PEERS
}

# Puts Spark's Python first on PATH, and names Spark's home in $PIPELINE_TEST_SPARK.
use_spark() {
    need java:default-jre-headless
    use_venv 'pyspark[sql]==4.3.0'
    PIPELINE_TEST_SPARK=$(find_spark_home.py)
    export PIPELINE_TEST_SPARK
}

# maven_jars FOLDER GROUP:ARTIFACT:VERSION...: copies these, and all that they need, into the folder.
maven_jars() {
    local folder=$1 coordinates group artifact version
    mkdir -p "$folder"
    {
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>pipeline</groupId><artifactId>tools</artifactId>'
        echo '<version>1</version><dependencies>'
        for coordinates in "${@:2}"; do
            IFS=: read -r group artifact version <<<"$coordinates"
            echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
        done
        echo '</dependencies></project>'
    } >"$folder/pom.xml"
    mvn --batch-mode --quiet --file "$folder/pom.xml" dependency:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$folder"
}

# use_maven GROUP:ARTIFACT:VERSION...: names their class path in $class_path.
use_maven() {
    local folder
    need java:default-jre-headless mvn:maven
    folder=$cache/maven-$(echo "$@" | sha256sum | cut -c 1-12)
    install_once "$folder" maven_jars "$folder" "$@"
    class_path="$folder/*"
}

kafka_version=4.4.0

use_kafka() {
    use_maven "org.apache.kafka:kafka_2.13:$kafka_version" org.slf4j:slf4j-simple:1.7.36
}

# Puts an S3 server first on PATH, and names it in $s3_server. MinIO is the better judge: moto
# accepts any credentials.
use_s3_server() {
    if type -P micromamba >/dev/null; then
        use_conda minio-server=2025.01.20.14.49.07
        PATH=$conda_folder/bin:$PATH
        s3_server=minio
    else
        use_venv 'moto[server]==5.2.7'
        s3_server=moto
    fi
}
