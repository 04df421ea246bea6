# shellcheck shell=bash disable=SC2154 # The variables are those of scripts/services, which sources this.
# One Apache Kafka broker, which is its own controller. It has a plain listener, one that wants a client's certificate,
# and one with SASL over TLS. It makes a missing topic only if PIPELINE_KAFKA_CREATES_PARTITIONS gives the number of partitions.

# Without the optimising compiler, a broker starts in half the time. A benchmark sets PIPELINE_KAFKA_JAVA to have it.
read -ra kafka_java <<<"${PIPELINE_KAFKA_JAVA:--XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx768m}"

init_kafka() {
    local name
    local -A port
    for name in plain tls sasl controller; do port[$name]=$(free_port); done
    echo "${port[plain]}" >kafka.port
    cat server.key server.pem >kafka-keys.pem
    cat >kafka.properties <<PROPERTIES
process.roles=broker,controller
node.id=1
log.dirs=$run/kafka
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:${port[controller]}
listeners=PLAINTEXT://127.0.0.1:${port[plain]},SSL://127.0.0.1:${port[tls]},SASL_SSL://127.0.0.1:${port[sasl]},CONTROLLER://127.0.0.1:${port[controller]}
advertised.listeners=PLAINTEXT://127.0.0.1:${port[plain]},SSL://localhost:${port[tls]},SASL_SSL://localhost:${port[sasl]}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
inter.broker.listener.name=PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location=$run/kafka-keys.pem
ssl.truststore.type=PEM
ssl.truststore.location=$run/ca.pem
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_pipeline="$password";
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
auto.create.topics.enable=$([[ -n ${PIPELINE_KAFKA_CREATES_PARTITIONS:-} ]] && echo true || echo false)
num.partitions=${PIPELINE_KAFKA_CREATES_PARTITIONS:-1}
log.retention.ms=-1
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
log.index.size.max.bytes=65536
log.cleaner.dedupe.buffer.size=8388608
PROPERTIES
    use_kafka
    logged kafka java "${kafka_java[@]}" -cp "$class_path" kafka.tools.StorageTool format --config kafka.properties \
        --cluster-id "$(openssl rand -hex 11)" --add-scram "SCRAM-SHA-512=[name=pipeline,password=$password]"
    publish PIPELINE_TEST_KAFKA "127.0.0.1:${port[plain]}" PIPELINE_TEST_KAFKA_TLS "localhost:${port[tls]}" \
        PIPELINE_TEST_KAFKA_SASL "localhost:${port[sasl]}" PIPELINE_TEST_KAFKA_PASSWORD "$password"
}

serve_kafka() {
    use_kafka
    : >kafka.log
    launch kafka java "${kafka_java[@]}" -cp "$class_path" kafka.Kafka kafka.properties
    await kafka grep --quiet 'Kafka Server started' kafka.log
}
