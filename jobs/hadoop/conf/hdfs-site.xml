<?xml version="1.0"?>
<!-- See core-site.xml. -->
<configuration>
  <property><name>dfs.replication</name><value>1</value></property>
  <property><name>dfs.namenode.rpc-bind-host</name><value>${cluster.bind}</value></property>
  <property><name>dfs.namenode.http-address</name><value>${cluster.namenode}:19870</value></property>
  <property><name>dfs.namenode.http-bind-host</name><value>${cluster.bind}</value></property>
  <property><name>dfs.namenode.safemode.extension</name><value>0</value></property>
  <property><name>dfs.namenode.datanode.registration.ip-hostname-check</name><value>false</value></property>
  <property><name>dfs.datanode.address</name><value>${cluster.bind}:19866</value></property>
  <property><name>dfs.datanode.ipc.address</name><value>${cluster.bind}:19867</value></property>
  <property><name>dfs.datanode.http.address</name><value>${cluster.bind}:19864</value></property>
  <!-- An idle NameNode looks for blocks to delete this often. The default is 10. -->
  <property><name>dfs.namenode.block.deletion.unlock.interval.ms</name><value>500</value></property>
</configuration>
