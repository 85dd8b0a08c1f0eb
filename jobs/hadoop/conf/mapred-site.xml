<?xml version="1.0"?>
<!-- See core-site.xml. -->
<configuration>
  <property><name>mapreduce.framework.name</name><value>yarn</value></property>
  <property><name>mapreduce.application.classpath</name><value>${cluster.classpath}</value></property>
  <property><name>mapreduce.shuffle.port</name><value>0</value></property>
  <property><name>mapreduce.jobhistory.address</name><value>${cluster.resourcemanager}:10020</value></property>
  <property><name>mapreduce.jobhistory.admin.address</name><value>${cluster.resourcemanager}:10033</value></property>
  <property><name>mapreduce.jobhistory.webapp.address</name><value>${cluster.resourcemanager}:19888</value></property>
  <property><name>mapreduce.jobhistory.bind-host</name><value>${cluster.bind}</value></property>
  <property><name>mapreduce.client.submit.file.replication</name><value>1</value></property>
  <property><name>yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms</name><value>250</value></property>
  <property><name>mapreduce.reduce.shuffle.fetch.retry.enabled</name><value>false</value></property>

  <!-- All nodes share one machine, where a second attempt at a slow task only slows it further. -->
  <property><name>mapreduce.map.speculative</name><value>false</value></property>
  <property><name>mapreduce.reduce.speculative</name><value>false</value></property>

  <property><name>yarn.app.mapreduce.am.admin-command-opts</name><value>${cluster.java}</value></property>
  <property><name>mapreduce.admin.map.child.java.opts</name><value>${cluster.java}</value></property>
  <property><name>mapreduce.admin.reduce.child.java.opts</name><value>${cluster.java}</value></property>
</configuration>
