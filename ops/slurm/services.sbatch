#!/usr/bin/env bash
# PostgreSQL, Redis and the migration. Submit it to a partition that is not preempted. See docs/guides/slurm.md.
#SBATCH --job-name=rewardline-services
#SBATCH --dependency=singleton
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=7-00:00:00
#SBATCH --no-requeue
set -euo pipefail
umask 077

state=${REWARDLINE_SLURM_STATE:-$PWD/rewardline-slurm}
host=${REWARDLINE_SLURM_HOST:-$(hostname)}
postgres_port=${POSTGRES_PORT:-15432}
redis_port=${REDIS_PORT:-16379}

mkdir -p "$state"
[ -s "$state/password" ] || openssl rand -hex 24 >"$state/password"
password=$(<"$state/password")
if [ ! -s "$state/postgres/PG_VERSION" ]; then
  initdb -D "$state/postgres" -U rewardline --pwfile="$state/password" -A scram-sha-256 -E UTF8 --no-locale
  echo 'host all rewardline all scram-sha-256' >>"$state/postgres/pg_hba.conf"
fi

servers=()
# shellcheck disable=SC2317  # called by the trap
stop() {
  rm -f "$state/connection.env"
  # On SIGTERM, PostgreSQL would wait for its clients to leave.
  kill -INT "${servers[@]}" 2>/dev/null || true
  wait
}
trap stop EXIT
trap 'exit 0' TERM

postgres -D "$state/postgres" -h "$host" -p "$postgres_port" -k '' -c max_connections=500 -c shared_buffers=1GB &
servers+=($!)
redis-server - <<CONFIG &
bind $host
port $redis_port
requirepass $password
save ""
CONFIG
servers+=($!)
until pg_isready -q -h "$host" -p "$postgres_port" -U rewardline; do
  kill -0 "${servers[0]}"
  sleep 1
done

cat >"$state/connection.new" <<SETTINGS
export REWARDLINE_DATABASE_URL=postgresql://rewardline:$password@$host:$postgres_port/postgres
export REWARDLINE_BROKER_URL=redis://:$password@$host:$redis_port/0
SETTINGS
# shellcheck source=/dev/null
source "$state/connection.new"
rewardline migrate
kill -0 "${servers[1]}"
mv "$state/connection.new" "$state/connection.env"

wait -n || true
echo "a server ended" >&2
exit 1
